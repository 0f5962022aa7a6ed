"""A critic that probes a policy in the states that it predicts will follow."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.critics.soap import LONGEST_SIDE, Soap
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.td.successor.dynamics import Dynamics
from sb3_pbvf.td.successor.knobs import K
from sb3_pbvf.td.successor.layers import Regressor
from sb3_pbvf.td.successor.tail import ActionValues


class SuccessorCritic(nn.Module):
    def __init__(self, policy, reads_actions, net_arch, activation_fn, weight_decay, model_arch=None) -> None:
        super().__init__()
        vars(self)["policy"] = policy
        self.q = ActionValues(policy, net_arch, activation_fn)
        self.dynamics = Dynamics(policy, model_arch or net_arch, activation_fn)
        self.v = None if reads_actions or not K.vtail else Regressor([policy.layout.size, *net_arch, 1], 1, activation_fn, True)
        hidden = [l.weight for m in self.children() for l in m.body if isinstance(l, nn.Linear)]
        rest = [w for w in self.parameters() if w not in set(hidden)]
        self.optimizer = Soap([{"params": hidden, "rotate": K.soap, "weight_decay": weight_decay}, {"params": rest, "weight_decay": 0.0}], 0.0, fused=True)
        self.slow = copy.deepcopy(nn.ModuleDict(dict(self.named_children()))).requires_grad_(False)
        self.register_buffer("lead", th.zeros(policy.network.size))
        self.unit, self.norm, self.lam = 1.0, 0.0, 0.5
        self.moments = np.zeros(2)

    def states(self, obs):
        return self.policy.normalizer(obs).float()

    def choose(self, outputs, rng, smooth):
        """Features of drawn actions, and for discrete ones the differentiable probabilities."""
        dist = self.policy.action_dist
        if self.q.is_discrete:
            p = dist.behaviour(outputs)
            drawn = dist.features(th.as_tensor(dist.sample(to_numpy(outputs), rng), device=outputs.device))
            return drawn, p if dist.stochastic else drawn + (p - p.detach())
        a = dist.sample(outputs, rng).float()
        with th.no_grad():
            shift = a + th.as_tensor(rng.standard_normal(a.shape, np.float32) * (smooth * self.unit)) if smooth else a
            shift = dist.features(shift) - a
        a = a + shift
        return (a / self.unit if self.unit != 1 else a), None

    def unroll(self, x, outputs, later, step, gamma, horizon, lam, rng, smooth):
        q, v = self.slow["q"], self.slow["v"] if self.v else None
        total, weight = 0.0, 1.0
        for k in range(horizon + 1):
            if k == horizon and v and k:
                return total + weight * v.scale.to_values(v(x))
            a, p = self.choose(later(x) if k else outputs, rng, smooth)
            inputs = th.cat([x, a], -1)
            if k == horizon:
                return total + weight * q.values(inputs if p is None else th.cat([x, p], -1))
            rewards, going_on, new = step(x, inputs)
            own = lam * rewards if lam != 1 else rewards
            if p is not None:
                mean, drawn = q.values(th.cat([x.expand(2, -1, -1), th.stack([p, a])], -1)) if False else self._both(q, x, p, a)
                own = own + mean - lam * drawn
            elif lam != 1:
                own = own + (1 - lam) * q.values(inputs)
            total, weight, x = total + weight * own, weight * (lam * gamma) * going_on, new

    def _both(self, q, x, p, a):
        drawn, adv = q.standardised(th.cat([x, a], -1))
        return q.scale.to_values(drawn + (adv * (p - a)).sum(-1, keepdim=True)), q.scale.to_values(drawn)

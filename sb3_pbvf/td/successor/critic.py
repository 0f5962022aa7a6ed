"""A critic that probes a policy in the states that it predicts will follow."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.checks import check_activation, check_count, check_memory, check_number, check_widths
from sb3_pbvf.critics.base import Critic
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.td.equations import discounted_sum, lambda_return, score_surrogate
from sb3_pbvf.td.successor.dynamics import Dynamics, Stepper
from sb3_pbvf.td.successor.layers import Regressor, make_optimizer
from sb3_pbvf.td.successor.tail import Tail
from sb3_pbvf.td.successor.unit import ActionUnit

# A weight, its gradient, two moments and a slow copy, and the copies that undo an update.
_BYTES_PER_WEIGHT = 36
# Where useful actions are small, training clips them at so many units.
_LIMIT_IN_UNITS = 1.5
# Logits are about this many times as large as continuous actions, and so get that much more smoothing.
_LOGITS_PER_UNIT = 3
# The trust follows its measurements over about twenty updates.
_TRUST_RATE = 0.05


class Networks(nn.Module):
    """The model, unless there are images; Q(s, a); and for a critic V(s, θ) of continuous actions, V(s)."""

    def __init__(self, policy: ThetaPolicy, reads_actions: bool, horizon: int, *args: Any) -> None:
        super().__init__()
        layout, has_model = policy.layout, horizon and not policy.layout.has_images
        self.dynamics = Dynamics(layout, policy.action_dist.feature_size, *args) if has_model else None
        self.q = Tail(policy, *args, n_forecasts=len(layout.tracked))  # type: ignore[misc]
        self.v = None if reads_actions or self.q.is_discrete or not has_model else Tail(policy, *args, n_forecasts=None)  # type: ignore[misc]

    @property
    def tails(self) -> list[Tail]:
        return [tail for tail in (self.q, self.v) if tail is not None]

    @property
    def all(self) -> list[Regressor]:
        return [network for network in (self.dynamics, *self.tails) if network is not None]


class Unroll(NamedTuple):
    """How an unroll is made."""

    gamma: float
    rng: np.random.Generator
    #: Draws the model's steps; None stops at the tail.
    step: Stepper | None
    #: Whether the gradient passes through continuous actions, and not through their likelihood.
    is_pathwise: bool
    trust: float
    #: The critic's unit of continuous actions, and the noise that smooths them, in that unit.
    unit: float
    smoothing: float
    limit: float | None


class Decision(NamedTuple):
    """A policy's outputs in some states, the actions drawn from them, and the states joined with those."""

    outputs: th.Tensor
    actions: th.Tensor
    inputs: th.Tensor


class SuccessorCritic(Critic):
    """
    Q(s, a, θ) = r̂(s, a) + γ ĉ(s, a) V(ŝ′, θ) and V(s, θ) = Q(s, π_θ(s), θ), unrolled through a learned model of the
    reward r̂, the chance ĉ of going on and the next state ŝ′, and closed by a learned tail.

    :param reads_actions: Whether the tail may read an action.
    :param net_arch: Widths of the hidden layers, of the model and of the tail.
    :param activation_fn: Their activation.
    :param weight_decay: Of their weights.
    :param horizon: Predicted steps in training. With 0 there is no model.
    :param smoothing: Noise on predicted actions in training, as a share of the useful actions' size.
    """

    #: Running means of (y − Q)(m − Q) and (m − Q)², for real one-step targets y and the model's m.
    agreement: th.Tensor
    #: How far the weights that climb the critic are ahead of the model's policy, which is their average.
    lead: th.Tensor
    #: The usual length of the policy's gradient.
    gradient_norm: th.Tensor

    def __init__(
        self, policy: ThetaPolicy, reads_actions: bool, *, net_arch: Sequence[int], activation_fn: type[nn.Module],
        weight_decay: float, horizon: int, smoothing: float,
    ) -> None:  # fmt: skip
        super().__init__(policy, None)
        del self.scale
        check_widths("the critic's net_arch", net_arch)
        check_activation(activation_fn)
        check_number("weight_decay", weight_decay)
        check_number("smoothing", smoothing)
        check_count("horizon", horizon, 0)
        n_weights = 2 * sum(i * o for i, o in pairwise([policy.layout.size, *net_arch]))
        check_memory(
            f"A critic of {n_weights:,} weights", _BYTES_PER_WEIGHT * n_weights, "Narrow `net_arch` in `critic_kwargs`."
        )
        self.weight_decay, self.horizon, self.smoothing = weight_decay, horizon, smoothing
        self.online = Networks(policy, reads_actions, horizon, net_arch, activation_fn)
        #: An average of recent weights, which gives every value.
        self.slow = copy.deepcopy(self.online).requires_grad_(False)
        self.unit = ActionUnit(is_continuous=not self.online.q.is_discrete)
        self.register_buffer("agreement", th.zeros(2, dtype=th.float64))
        self.register_buffer("lead", th.zeros(policy.network.size))
        self.register_buffer("gradient_norm", th.zeros((), dtype=th.float64))

    def make_optimizer(self) -> th.optim.Optimizer:
        return make_optimizer(self.online.all, self.weight_decay)

    def states(self, obs: th.Tensor) -> th.Tensor:
        return self.policy.normalizer(obs).float()

    def inputs(self, states: th.Tensor, actions: th.Tensor, unit: float) -> th.Tensor:
        """States joined with the features of actions."""
        return th.cat([states, actions if unit == 1 else actions / unit], -1)

    @property
    def action_limit(self) -> float | None:
        """
        Where useful actions are small, training keeps a policy of its own within a few units, as narrower bounds would.

        One unstable episode at full power would otherwise set the scale of all that the critic learns.
        """
        limit = _LIMIT_IN_UNITS * float(self.unit.size)
        return limit if limit < 1 and not self.policy.normalizer.anchored else None

    @property
    def is_precise(self) -> bool:
        """Whether useful actions are smaller than their bounds allow, so that training takes `precision`'s measures."""
        return float(self.unit.size) < 1

    @property
    def trust(self) -> float:
        """The share λ of the model in the best mix of its prediction and the tail's. It is 0 without a model."""
        product, square = self.agreement.tolist()
        return min(max(product / square, 0.0), 1.0) if square else 0.0

    def values(self, states: th.Tensor, outputs: th.Tensor, later: Callable, how: Unroll) -> th.Tensor:
        """
        V(s, θ) in reward units, (states,).

        :param outputs: The policy's, in these standardised states.
        :param later: Gives its outputs in the predicted states. The gradient through these is ∇θ Q.
        """
        dynamics, v, horizon = self.slow.dynamics, self.slow.v, self.horizon if how.step else 0
        if how.is_pathwise and how.trust < 1:
            # A horizon drawn so has the λ-return for its mean, and needs the tail only at its end.
            horizon = min(int(how.rng.geometric(1 - how.trust)) - 1, horizon)
        path = [self._decide(states, outputs, how)]
        heads: list[th.Tensor] = []
        ends_in_v = v is not None and horizon == self.horizon
        while how.step and len(heads) < horizon:
            head, states = how.step(states, path[-1].inputs)
            heads.append(head)
            if len(heads) < horizon or not ends_in_v:
                path.append(self._decide(states, later(states), how))
        last = [v.values(states)] if v and ends_in_v else []
        if how.is_pathwise:
            values = last or [self.slow.q.values(path[-1].inputs)]
        else:
            own, drawn = self._sampled_values(path, how)
            values = [*own.unbind(), *last]
        if dynamics is None or not heads:
            return values[0]
        rewards, going_on = dynamics.rewards(th.stack(heads))
        if how.is_pathwise:
            return discounted_sum(rewards, how.gamma * going_on, values[0])
        unrolled = lambda_return(rewards, how.gamma * going_on, th.stack(values), drawn[:horizon], how.trust)
        # This gradient comes from the tail's advantages alone. Those are small, and a model's errors in their targets
        # would swamp them, so the unroll gives only the gradient.
        return values[0].detach() + (unrolled - unrolled.detach())

    def _decide(self, states: th.Tensor, outputs: th.Tensor, how: Unroll) -> Decision:
        dist = self.policy.action_dist
        if how.is_pathwise:
            actions = dist.sample(outputs, how.rng).float()
            if how.smoothing:
                noise = th.as_tensor(how.rng.standard_normal(actions.shape, np.float32), device=actions.device)
                actions = actions.add(noise, alpha=how.smoothing * how.unit)
        else:
            std = how.smoothing * (_LOGITS_PER_UNIT if self.slow.q.is_discrete else how.unit) * (not dist.stochastic)
            drawn: np.ndarray = dist.explore(to_numpy(outputs), std, how.rng).astype(dist.action_dtype)
            actions = th.as_tensor(drawn, device=outputs.device)
        features = dist.features(actions) if how.limit is None else actions.clamp(-how.limit, how.limit)
        return Decision(outputs, actions, self.inputs(states, features, how.unit))

    def _sampled_values(self, path: list[Decision], how: Unroll) -> tuple[th.Tensor, th.Tensor]:
        """Along a path: the tail's values of the policy, and those of the drawn actions."""
        q, dist, inputs = self.slow.q, self.policy.action_dist, th.stack([own.inputs for own in path])
        drawn, advantages, _ = q.standardised(inputs)
        outputs, size = th.stack([own.outputs for own in path]), self.policy.layout.size
        behaviour = dist.behaviour(outputs)
        if q.is_discrete:
            # A deterministic choice has its own value, and its softmax's gradient.
            change = behaviour - (inputs[..., size:] if dist.stochastic else behaviour.detach())
            values = drawn + (advantages * change).sum(-1)
        else:
            means = self.inputs(inputs[..., :size], behaviour.detach()[..., : dist.action_size], how.unit)
            log_probs = dist.distribution(outputs).log_prob(th.stack([own.actions for own in path]))
            values = score_surrogate(log_probs, drawn, q.standardised(means)[0])
        return q.scale.to_values(values), q.scale.to_values(drawn)

    def measure_trust(self, real: th.Tensor, predicted: th.Tensor, own: th.Tensor) -> None:
        """
        Regress the tail's real errors on those that the model predicts.

        :param real: One-step targets from real transitions, (n,).
        :param predicted: The same from two independent draws of the model, (2, n), whose product holds no noise.
        :param own: The tail's values, (n,).
        """
        real, predicted = ((targets - own) / self.slow.q.scale.spread for targets in (real, predicted))
        self.agreement.lerp_(th.stack([(real * predicted).mean(), predicted.prod(0).mean()]), _TRUST_RATE)

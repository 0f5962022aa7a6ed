"""Keeps a policy that learns offline where the data can vouch for it."""

import math
from collections.abc import Callable

import torch as th

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.fitting import fit_thetas
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.equations import imitation_error

# The most steps in which a copy of the policy imitates the data, their first rate, and the batches that measure it.
_CLONING_STEPS, _CLONING_RATE, _MEASURED_BATCHES = 1000, 5e-3, 8
# The allowed error, as a multiple of the copy's. The policy then stays within 1.4 deviations of the data's mean action.
_LEEWAY = 3.0
# The logarithm of the penalty's weight moves at this rate, and within these bounds.
_WEIGHT_RATE, _WEIGHT_RANGE = 0.02, (1e-5, 10.0)


class Support:
    """
    A constraint: the policy's actions must stay within the spread of the data's.

    A copy of the policy first imitates the data, and what it cannot explain is the data's own spread. So random data
    leaves the policy free, and an expert's holds it close. A policy that has never trained starts from that copy.

    :param sample: Gives a batch of the data.
    :param n_steps: The steps of the training that follows.
    """

    def __init__(self, policy: ThetaPolicy, sample: Callable[[], Transitions], n_steps: int) -> None:
        self.policy, self.weight = policy, 0.1
        network, start = policy.network, policy.theta.detach()[None]

        def error(thetas: th.Tensor) -> th.Tensor:
            batch = sample()
            states = policy.normalizer(batch.obs).float()
            return self._error(thetas[0], states, policy.action_dist.features(batch.actions))

        rates = _CLONING_RATE / network.standardise(th.ones_like(start))
        clone = fit_thetas(network, start, error, min(n_steps, _CLONING_STEPS), rates)
        with th.no_grad():
            errors = [float(error(clone)) for _ in range(_MEASURED_BATCHES)]
            self.limit = max(_LEEWAY * sum(errors) / len(errors), 1e-12)
            if policy.is_fresh and policy.optimizer.param_groups[0]["lr"]:
                policy.theta.copy_(clone[0])

    def _error(self, theta: th.Tensor, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return imitation_error(self.policy.action_dist.behaviour(self.policy.network.runner(theta)(states)), actions)

    def penalty(self, states: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """For standardised states and their actions' features. Its weight grows while the constraint is broken."""
        share = self._error(self.policy.theta, states, actions) / self.limit
        weight = self.weight * math.exp(_WEIGHT_RATE * min(float(share.detach()) - 1, 1))
        self.weight = min(max(weight, _WEIGHT_RANGE[0]), _WEIGHT_RANGE[1])
        return self.weight * share

"""A learned model of one step: the reward, the chance of going on, and the distribution of the next state."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.successor.layers import Regressor
from sb3_pbvf.td.successor.knobs import K

# The logit of going on starts here, since few steps end an episode.
_GOING_ON = 4.0
# A Gaussian's deviation, in units of its mean absolute error.
_DEVIATION_PER_ERROR = 1.25


class Step(NamedTuple):
    rewards: th.Tensor
    going_on: th.Tensor
    states: th.Tensor


class Dynamics(Regressor):
    """
    Real components change by a Gaussian amount, and discrete ones are drawn from a softmax.

    The outputs are the means of the reward and of the changes, their log errors, the logit of going on, and the logits
    of the discrete components.
    """

    real: th.Tensor
    choices: th.Tensor
    padding: th.Tensor
    order: th.Tensor
    reach: th.Tensor

    def __init__(self, policy: ThetaPolicy, net_arch: Sequence[int], activation_fn: type[nn.Module]) -> None:
        layout = policy.layout
        real, groups = np.flatnonzero(~layout.categorical), _categorical_groups(policy)
        n_means, width = 1 + len(real), max(map(len, groups), default=0)
        self.sizes = [n_means, n_means, 1, len(groups) * width]
        n_inputs = layout.size + policy.action_dist.feature_size
        super().__init__([n_inputs, *net_arch, sum(self.sizes)], n_means, activation_fn, K.mnorm)
        self.last.bias.data[2 * n_means] = _GOING_ON
        choices = np.array([np.pad(own, (0, width - len(own)), constant_values=-1) for own in groups], np.int64)
        places = np.concatenate([real, choices.ravel()])
        constants = {"real": real, "choices": choices.clip(0), "padding": np.float32(-1e30) * (choices < 0)}
        for name, value in (constants | {"order": places.argsort()[-layout.size :]}).items():
            self.register_buffer(name, th.as_tensor(value), persistent=False)
        #: How far a standardised state may go, which keeps a long prediction finite.
        self.register_buffer("reach", th.tensor(10.0))

    def outcomes(self, batch: Transitions) -> th.Tensor:
        """The rewards and the changes of one-step transitions, in the environment's units."""
        changes = batch.next_obs[..., self.real].double() - batch.obs[..., self.real].double()
        return th.cat([batch.returns[..., None], changes], -1)

    def loss(self, inputs: th.Tensor, outcomes: th.Tensor, going_on: th.Tensor, next_states: th.Tensor) -> th.Tensor:
        """For standardised outcomes. Nothing follows a termination, so its next state is left out."""
        means, log_errors, logit, logits = self(inputs).split(self.sizes, 1)
        gaps = means - outcomes
        with th.no_grad():
            weights = going_on[:, None].expand_as(gaps) / max(len(self.real), 1)
            weights[:, 0] = K.rw
            errors = log_errors.clamp_max(3).exp()
            # The squared loss keeps the mean unbiased, and its weights give precision where there is no noise.
            slopes = weights * gaps / (errors + K.floor), weights * K.ew * (errors - gaps.abs() - 1e-3)
        total = ((slopes[0] * means).sum() + (slopes[1] * log_errors).sum()) / len(inputs)
        total = total + K.cw * nn.functional.binary_cross_entropy_with_logits(logit[:, 0], going_on)
        if self.sizes[-1]:
            log_probs = self._grouped(logits).log_softmax(-1)
            chosen = log_probs.gather(-1, (next_states[:, self.choices] + self.padding).argmax(-1, keepdim=True))
            total = total - (chosen[..., 0] * going_on[:, None]).mean()
        return total

    def _grouped(self, logits: th.Tensor) -> th.Tensor:
        return logits.unflatten(-1, self.choices.shape) + self.padding

    def stepper(self, obs_scale: th.Tensor, rng: np.random.Generator, noise: float = 1.0) -> Callable[..., Step]:
        """A differentiable draw of a step from (states, inputs), for states standardised with this scale."""
        spread, shift, reach = self.scale.spread, self.scale.shift, float(self.reach)
        unit, drift = ((own[1:] * obs_scale[self.real]).float() for own in (spread, shift))
        reward_unit, reward_shift, noise_unit = float(spread[0]), float(shift[0]), noise * _DEVIATION_PER_ERROR * unit
        n_real = len(self.real)
        sizes = [1, n_real, 1, n_real, 1, self.sizes[-1]]

        def step(states: th.Tensor, inputs: th.Tensor) -> Step:
            reward, changes, _, log_errors, logit, logits = self(inputs).split(sizes, -1)
            draws = th.as_tensor(rng.standard_normal(changes.shape[-2:], np.float32), device=states.device)
            errors = (log_errors if K.gsig else log_errors.detach()).clamp_max(3).exp()
            real = states[..., self.real] if sizes[-1] else states
            new = (real + drift.addcmul(errors, draws * noise_unit)).addcmul(changes, unit).clamp(-reach, reach)
            if sizes[-1]:
                new = th.cat([new, self._draw(self._grouped(logits), rng).flatten(-2)], -1)[..., self.order]
            return Step(reward.double() * reward_unit + reward_shift, logit.sigmoid(), new)

        return step

    def _draw(self, logits: th.Tensor, rng: np.random.Generator) -> th.Tensor:
        """One-hot, with the gradient of the probabilities."""
        gumbels = th.as_tensor(rng.gumbel(size=logits.shape[-3:]), device=logits.device)
        probabilities = logits.softmax(-1)
        one_hot = nn.functional.one_hot((logits + gumbels).argmax(-1), logits.shape[-1])
        return one_hot + (probabilities - probabilities.detach())


def _categorical_groups(policy: ThetaPolicy) -> list[np.ndarray]:
    """The places of each discrete component's choices in a flat observation."""
    layout = policy.layout
    return [
        start + np.flatnonzero(part.categories.columns == column)
        for part, start in zip(layout.parts.values(), np.cumsum([0, *layout.widths]), strict=False)
        if part.categories
        for column in range(part.n_values)
    ]

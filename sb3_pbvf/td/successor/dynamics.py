"""A learned model of one step: the reward, the chance of going on, and the distribution of the next state."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.policies.normalizer import Normalizer
from sb3_pbvf.policies.observations import ObservationLayout
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.successor.layers import Regressor
from sb3_pbvf.td.successor.precision import FINEST_ERROR, LARGEST_LOG_ERROR, bounded_gaps

# The logit of going on starts here, since few steps end an episode.
_GOING_ON = 4.0
# A Gaussian's deviation, in units of its mean absolute error.
_DEVIATION_PER_ERROR = 1.25
# Of the reward, the errors and the chance of going on in the loss, beside a weight of one for the whole state.
_SIDE_WEIGHT = 0.3
# In standard deviations of an outcome: errors below the first count alike, and the second is the least predicted.
_SMALL_ERROR, _LEAST_ERROR = 0.1, 1e-3
# Beyond any observation.
_HUGE = 1e100
# Residuals are cut at so many deviations: a surprise in one state says little about the noise in another.
_OUTLIER = 5.0
# A predicted state may leave the range of the data by this share of it, which keeps a long prediction finite.
_MARGIN = 0.25

#: From standardised states and the same joined with actions: the reward and the logit of going on, and next states.
Stepper = Callable[[th.Tensor, th.Tensor], tuple[th.Tensor, th.Tensor]]


class Dynamics(Regressor):
    """
    Real components change by a Gaussian amount, and discrete ones are drawn from a softmax.

    The outputs are the means of the changes and of the reward, the logit of going on, the logarithms of those means'
    errors, and the logits of the discrete components.
    """

    #: Places in a flat observation: of the real components, and of each discrete one's choices, padded to one number.
    real: th.Tensor
    choices: th.Tensor
    padding: th.Tensor
    #: What puts those two back in the observation's order.
    order: th.Tensor
    #: Of the real components in the data.
    low: th.Tensor
    high: th.Tensor

    def __init__(
        self, layout: ObservationLayout, action_size: int, net_arch: Sequence[int], activation_fn: type[nn.Module]
    ) -> None:
        real, groups = np.flatnonzero(~layout.categorical), layout.categorical_groups()
        self.n_real, width = len(real), max(map(len, groups), default=0)
        self.n_logits = len(groups) * width
        sizes = [layout.size + action_size, *net_arch, 2 * self.n_real + 3 + self.n_logits]
        super().__init__(sizes, self.n_real + 1, activation_fn, layer_norm=False)
        self.last.bias.data[self.n_real + 1] = _GOING_ON
        choices = np.array([np.pad(own, (0, width - len(own)), constant_values=-1) for own in groups], np.int64)
        order = np.concatenate([real, choices.ravel()]).argsort()[-layout.size :]
        constants = {"real": real, "choices": choices.clip(0), "padding": np.float32(-1e30) * (choices < 0)}
        for name, value in (constants | {"order": order}).items():
            self.register_buffer(name, th.as_tensor(value), persistent=False)
        for name, bound in ("low", _HUGE), ("high", -_HUGE):
            self.register_buffer(name, th.full((self.n_real,), bound, dtype=th.float64))

    def outcomes(self, batch: Transitions) -> th.Tensor:
        """The changes and the rewards of one-step transitions, in the environment's units."""
        changes = batch.next_obs[:, self.real].double() - batch.obs[:, self.real].double()
        return th.cat([changes, batch.returns[:, None]], 1)

    def cover(self, obs: th.Tensor) -> None:
        """Widen the range of the data to these flat observations."""
        real = obs[:, self.real].double()
        self.low.clamp_(max=real.amin(0))
        self.high.clamp_(min=real.amax(0))

    def loss(
        self, inputs: th.Tensor, outcomes: th.Tensor, going_on: th.Tensor, next_states: th.Tensor, is_precise: bool
    ) -> th.Tensor:
        """
        A surrogate for standardised outcomes. Nothing follows a termination, so its next state is left out.

        A squared loss keeps the means unbiased. Dividing it by the predicted error gives precision where there is no
        noise, and that error tends to the mean absolute one.
        """
        n_means = self.n_real + 1
        means, logit, log_errors, logits = self.forward(inputs).split([n_means, 1, n_means, self.n_logits], 1)
        with th.no_grad():
            weights = going_on[:, None].expand_as(means) / (max(self.n_real, 1) * len(inputs))
            weights[:, -1] = _SIDE_WEIGHT / len(inputs)
            gaps, errors = means - outcomes, log_errors.clamp_max(LARGEST_LOG_ERROR).exp()
            gaps = bounded_gaps(gaps, errors) if is_precise else gaps
            mean_slopes = weights * gaps / (errors + (FINEST_ERROR if is_precise else _SMALL_ERROR))
            error_slopes = weights * _SIDE_WEIGHT * (errors - gaps.abs() - _LEAST_ERROR)
        total = (mean_slopes * means + error_slopes * log_errors).sum()
        total = total + _SIDE_WEIGHT * nn.functional.binary_cross_entropy_with_logits(logit[:, 0], going_on)
        if self.n_logits:
            chosen = (next_states[:, self.choices] + self.padding).argmax(-1, keepdim=True)
            total = total - (self._grouped(logits).log_softmax(-1).gather(-1, chosen) * going_on[:, None, None]).mean()
        return total

    def rewards(self, heads: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """From a stepper's first results (..., 2): the rewards in the environment's unit, and the chances to go on."""
        rewards, logits = heads.double().unbind(-1)
        return th.addcmul(self.scale.shift[-1], rewards, self.scale.spread[-1]), logits.sigmoid()

    def residuals(self, inputs: th.Tensor, outcomes: th.Tensor) -> th.Tensor:
        """Of the changes in some transitions, centred, and in units of their predicted deviations."""
        outputs, n = self.forward(inputs), self.n_real
        deviations = _DEVIATION_PER_ERROR * outputs[:, n + 2 : 2 * n + 2].clamp_max(LARGEST_LOG_ERROR).exp()
        residuals = ((outcomes[:, :n] - outputs[:, :n]) / deviations).nan_to_num().clamp(-_OUTLIER, _OUTLIER)
        return residuals - residuals.mean(0)

    def stepper(self, normalizer: Normalizer, rng: Any, residuals: th.Tensor | None = None) -> Stepper:
        """
        Draws steps, differentiably, for states under the present statistics.

        :param residuals: Draw the noise from these, which keep its shape and correlations, and not from a Gaussian.
        """
        mean, scale, margin = normalizer.mean[self.real], normalizer.scale[self.real], _MARGIN * (self.high - self.low)
        unit, drift = ((own[:-1] * scale).float() for own in (self.scale.spread, self.scale.shift))
        low, high = (
            ((end - mean) * scale).clamp(*normalizer.clips[:, self.real]).float()
            for end in (self.low - margin, self.high + margin)
        )
        sizes, noise_unit = [self.n_real, 2, self.n_real, 1, self.n_logits], _DEVIATION_PER_ERROR * unit

        def step(states: th.Tensor, inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
            changes, heads, log_errors, _, logits = self.forward(inputs).split(sizes, -1)
            if residuals is None:
                draws = th.as_tensor(rng.standard_normal(changes.shape, np.float32), device=states.device)
            else:
                draws = residuals[rng.integers(len(residuals), size=changes.shape[:-1])]
            noise = drift.addcmul(log_errors.detach().clamp_max(LARGEST_LOG_ERROR).exp_(), draws * noise_unit)
            new = ((states[..., self.real] if self.n_logits else states) + noise).addcmul(changes, unit)
            new = new.clamp(low, high)
            if self.n_logits:
                new = th.cat([new, _draw(self._grouped(logits), rng).flatten(-2)], -1)[..., self.order]
            return heads, new

        return step

    def _grouped(self, logits: th.Tensor) -> th.Tensor:
        return logits.unflatten(-1, self.choices.shape) + self.padding


def _draw(logits: th.Tensor, rng: Any) -> th.Tensor:
    """One-hot, with the gradient of the probabilities."""
    gumbels, probabilities = th.as_tensor(rng.gumbel(size=logits.shape), device=logits.device), logits.softmax(-1)
    one_hot = nn.functional.one_hot((logits + gumbels).argmax(-1), logits.shape[-1])
    return one_hot + (probabilities - probabilities.detach())

"""Lets a critic learn standardised values, so that the scale of the rewards does not matter."""

import math

import torch as th
from torch import nn

# Equal targets have no spread of their own. They get this share of their size, which single precision can resolve.
_LEAST_RELATIVE_SPREAD, _LEAST_SPREAD = 1e-6, 1e-12


class TargetScale(nn.Module):
    """The running mean and spread of a critic's targets, for each of its outputs."""

    shift: th.Tensor
    spread: th.Tensor
    n_rescalings: th.Tensor

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.enabled = True
        self.register_buffer("shift", th.zeros(n_outputs, dtype=th.float64))
        self.register_buffer("spread", th.ones(n_outputs, dtype=th.float64))
        self.register_buffer("n_rescalings", th.tensor(0))

    def to_values(self, standardised: th.Tensor) -> th.Tensor:
        return standardised.double() * self.spread + self.shift

    def standardise(self, values: th.Tensor) -> th.Tensor:
        return ((values - self.shift) / self.spread).float()

    @th.no_grad()
    def update(self, targets: th.Tensor, rate: float, last_layer: nn.Linear | None) -> None:
        """Move towards the scale of ``targets`` (n, outputs). A last layer is changed to keep its values (PopArt)."""
        if not self.enabled:
            return
        first = not self.n_rescalings
        rate = 1.0 if first else rate
        mean, variance = targets.mean(0), targets.var(0, correction=0)
        shift = self.shift.lerp(mean, rate)
        variance = self.spread.square().lerp(variance, rate) + rate * (1 - rate) * (mean - self.shift).square()
        spread = th.maximum(variance.sqrt(), _LEAST_RELATIVE_SPREAD * shift.abs()).clamp_min(_LEAST_SPREAD)
        if not math.isfinite(spread.sum()):
            return
        if last_layer is not None and not first:
            weight, bias = last_layer.weight[: len(shift)], last_layer.bias[: len(shift)]
            weight *= (self.spread / spread)[:, None]
            bias.copy_((bias * self.spread + self.shift - shift) / spread)
        self.shift.copy_(shift)
        self.spread.copy_(spread)
        self.n_rescalings += 1

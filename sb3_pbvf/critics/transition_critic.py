"""The critic of PSVF and the PAVFs."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.checks import check_number
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.critics.neural import ValueNetwork
from sb3_pbvf.policies import ThetaPolicy


class TransitionCritic(nn.Module):
    """
    V(s, θ) or Q(s, a, θ), standardised.

    :param action_size: Width of what it reads beside the state: an action, a policy's behaviour there, or nothing.
    :param forecast_coef: Weight of a second task, to predict how the observation changes. It has many targets per
        step where the value has one, so it shapes the features sooner.

    The other arguments are those of ``ValueNetwork``.
    """

    weights: th.Tensor

    def __init__(
        self, policy: ThetaPolicy, encoding: Encoding, action_size: int, forecast_coef: float, **network_kwargs: Any
    ) -> None:
        super().__init__()
        self.encoding, self.standardise = encoding, policy.normalizer.forward
        check_number("forecast_coef", forecast_coef)
        self.forecast_coef, self.n_forecasts = forecast_coef, len(policy.layout.tracked) if forecast_coef else 0
        local_size = policy.layout.size + action_size
        self.head = ValueNetwork(encoding.size, local_size, n_forecasts=self.n_forecasts, **network_kwargs)
        # At full weight, an image's many pixels would drown the action's few numbers.
        weights = [part.width**-0.5 if part.is_image else 1 for part in policy.layout.parts.values()]
        self.register_buffer("weights", th.tensor(np.repeat(weights, policy.layout.widths)), persistent=False)

    def inputs(self, rows: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return th.cat([(self.standardise(rows) * self.weights).float(), actions], -1)

    def with_forecasts(self, targets: th.Tensor, changes: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """
        All the head's targets (batches, groups, rows, outputs), and what turns each one's error into the loss's slope.

        :param targets: The standardised values.
        """
        changes = changes[..., : self.n_forecasts]
        spread = (changes - changes.mean((0, 1, 2))).square().mean((0, 1, 2)).sqrt()
        # A component that changes steadily, as a clock does, has only rounding errors for a spread.
        changes = changes / th.maximum(spread, 0.1 * changes.abs().mean((0, 1, 2))).clamp_min(1e-30)
        weights = targets.new_tensor([1.0] + [self.forecast_coef / max(self.n_forecasts, 1)] * self.n_forecasts)
        return th.cat([targets, changes.float()], -1), weights * (2 / targets[0].numel())

    def forward(self, rows: th.Tensor, actions: th.Tensor, encodings: th.Tensor) -> th.Tensor:
        """Values (policies, states) at rows and actions (policies, states, features)."""
        return self.head(encodings, self.inputs(rows, actions))[..., 0]

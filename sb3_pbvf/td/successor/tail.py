"""The learned values that close an unroll. They are those of the model's own policy."""

from collections.abc import Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.successor.layers import Regressor
from sb3_pbvf.td.successor.precision import relative_error_surrogate


class Tail(Regressor):
    """
    V(s) if it reads no action, and otherwise Q(s, a).

    Discrete actions are not read: further outputs hold their advantages, so that one pass values them all. With
    continuous actions the further outputs forecast how the state changes, which shapes the features sooner. The last
    output is the logarithm of the value's mean absolute error.
    """

    input_weights: th.Tensor

    def __init__(
        self, policy: ThetaPolicy, net_arch: Sequence[int], activation_fn: type[nn.Module], n_forecasts: int | None
    ) -> None:
        layout, action_size = policy.layout, policy.action_dist.feature_size
        self.is_discrete, self.has_images = not isinstance(policy.action_space, spaces.Box), layout.has_images
        n_read = 0 if self.is_discrete or n_forecasts is None else action_size
        self.n_inputs, self.n_further = layout.size + n_read, action_size if self.is_discrete else n_forecasts or 0
        super().__init__([self.n_inputs, *net_arch, 2 + self.n_further], 1, activation_fn, layer_norm=True)
        weights = np.concatenate([layout.balancing_weights, np.ones(n_read)])
        self.register_buffer("input_weights", th.tensor(weights, dtype=th.float32), persistent=False)

    def standardised(self, inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """Values (...), the further outputs and the log errors (..., 1), of states joined with actions."""
        read = inputs if inputs.shape[-1] == self.n_inputs else inputs[..., : self.n_inputs]
        outputs = self.forward(read * self.input_weights if self.has_images else read)
        values, further, log_errors = outputs.split([1, self.n_further, 1], -1)
        if not self.is_discrete:
            return values.squeeze(-1), further, log_errors
        further = further - further.mean(-1, keepdim=True)
        return values.squeeze(-1) + (further * inputs[..., self.n_inputs :]).sum(-1), further, log_errors

    def loss(
        self, inputs: th.Tensor, targets: th.Tensor, forecasts: th.Tensor, is_precise: bool
    ) -> tuple[th.Tensor, th.Tensor]:
        """For targets in reward units: what to descend, and the squared error of the standardised values."""
        (values, further, log_errors), targets = self.standardised(inputs), self.scale.standardise(targets)
        loss = error = nn.functional.mse_loss(values, targets)
        if is_precise:
            loss = relative_error_surrogate(values, targets, log_errors[..., 0])
        if self.n_further and not self.is_discrete:
            loss = loss + nn.functional.mse_loss(further, forecasts)
        return loss, error.detach()

    def values(self, inputs: th.Tensor) -> th.Tensor:
        return self.scale.to_values(self.standardised(inputs)[0])

    @th.no_grad()
    def rescale(self, targets: th.Tensor, rate: float) -> None:
        before, is_first = self.scale.spread.clone(), not self.scale.n_rescalings
        super().rescale(targets.reshape(-1, 1), rate)
        if self.is_discrete and not is_first:
            for weights in self.last.weight, self.last.bias:
                weights[1:-1] *= before / self.scale.spread

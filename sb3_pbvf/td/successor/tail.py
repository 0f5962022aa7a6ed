"""The learned values that close an unroll. They are those of the model's own policy."""

from collections.abc import Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.successor.layers import Regressor


class Tail(Regressor):
    """
    V(s) if it reads no action, and otherwise Q(s, a).

    Discrete actions are not read: further outputs hold their advantages, so that one pass values them all. With
    continuous actions the further outputs forecast how the state changes, which shapes the features sooner.
    """

    input_weights: th.Tensor

    def __init__(
        self, policy: ThetaPolicy, net_arch: Sequence[int], activation_fn: type[nn.Module], n_forecasts: int | None
    ) -> None:
        layout, action_size = policy.layout, policy.action_dist.feature_size
        self.is_discrete, self.has_images = not isinstance(policy.action_space, spaces.Box), layout.has_images
        n_read = 0 if self.is_discrete or n_forecasts is None else action_size
        self.n_inputs, self.n_further = layout.size + n_read, action_size if self.is_discrete else n_forecasts or 0
        super().__init__([self.n_inputs, *net_arch, 1 + self.n_further], 1, activation_fn, layer_norm=True)
        weights = np.concatenate([layout.balancing_weights, np.ones(n_read)])
        self.register_buffer("input_weights", th.tensor(weights, dtype=th.float32), persistent=False)

    def standardised(self, inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Values (...) and the further outputs, of states joined with actions."""
        read = inputs if inputs.shape[-1] == self.n_inputs else inputs[..., : self.n_inputs]
        values, further = self.forward(read * self.input_weights if self.has_images else read).split(
            [1, self.n_further], -1
        )
        if not self.is_discrete:
            return values.squeeze(-1), further
        further = further - further.mean(-1, keepdim=True)
        return values.squeeze(-1) + (further * inputs[..., self.n_inputs :]).sum(-1), further

    def values(self, inputs: th.Tensor) -> th.Tensor:
        return self.scale.to_values(self.standardised(inputs)[0])

    @th.no_grad()
    def rescale(self, targets: th.Tensor, rate: float) -> None:
        before, is_first = self.scale.spread.clone(), not self.scale.n_rescalings
        super().rescale(targets.reshape(-1, 1), rate)
        if self.is_discrete and not is_first:
            for weights in self.last.weight, self.last.bias:
                weights[1:] *= before / self.scale.spread

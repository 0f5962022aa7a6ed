"""The MLP of which the successor critic's parts are made."""

from collections.abc import Sequence
from itertools import pairwise

import torch as th
from torch import nn

from sb3_pbvf.critics.scaling import TargetScale

# The last layer starts this much smaller, so that an untrained network predicts the mean.
_LAST_GAIN = 0.1


class Regressor(nn.Module):
    """An MLP whose first outputs are standardised by a running ``scale``."""

    def __init__(
        self, sizes: Sequence[int], n_scaled: int, activation_fn: type[nn.Module], layer_norm: bool = False
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for n_in, n_out in pairwise(sizes):
            layers += [linear := nn.Linear(n_in, n_out)]
            nn.init.normal_(linear.weight, std=n_in**-0.5)
            nn.init.zeros_(linear.bias)
            layers += [nn.LayerNorm(n_out, elementwise_affine=False)] * (layer_norm and len(layers) == 1 < len(sizes) - 1)
            layers += [activation_fn()]
        self.body, self.last, self.scale = nn.Sequential(*layers[:-2]), linear, TargetScale(n_scaled)
        self.last.weight.data *= _LAST_GAIN

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return self.last(self.body(inputs))

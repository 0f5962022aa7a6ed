"""The MLP of which the successor critic's parts are made."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch as th
from torch import nn

from sb3_pbvf.critics.scaling import TargetScale
from sb3_pbvf.critics.soap import LONGEST_SIDE, Soap

# The last layer starts this much smaller, so that an untrained network predicts the mean.
_LAST_GAIN = 0.1


class Regressor(nn.Module):
    """An MLP whose first ``n_scaled`` outputs are standardised by a running ``scale``."""

    def __init__(self, sizes: Sequence[int], n_scaled: int, activation_fn: type[nn.Module], layer_norm: bool) -> None:
        super().__init__()
        *hidden, self.last = (nn.Linear(n_in, n_out) for n_in, n_out in pairwise(sizes))
        self.hidden, self.activation, self.layer_norm = nn.ModuleList(hidden), activation_fn(), layer_norm
        for layer in *hidden, self.last:
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5 * (_LAST_GAIN if layer is self.last else 1))
            nn.init.zeros_(layer.bias)
        self.scale = TargetScale(n_scaled)
        # An update makes dozens of passes, so they skip the modules' own overhead.
        self.weights = [(layer.weight, layer.bias) for layer in (*hidden, self.last)]

    def forward(self, x: th.Tensor) -> th.Tensor:
        activate = self.activation.forward
        for k, (weight, bias) in enumerate(self.weights):
            if k:
                x = activate(th.layer_norm(x, x.shape[-1:]) if k == 1 and self.layer_norm else x)
            x = nn.functional.linear(x, weight, bias)
        return x

    def rescale(self, targets: th.Tensor, rate: float) -> None:
        """Move the scale towards that of ``targets`` (n, n_scaled), and keep the predictions as they are."""
        self.scale.update(targets, rate, self.last)


def make_optimizer(networks: Sequence[Regressor], weight_decay: float) -> th.optim.Optimizer:
    """SOAP for the hidden layers' weights, and Adam for the rest."""
    hidden = [weight for network in networks for weight, _ in network.weights[:-1]]
    rest = [weight for network in networks for weight in network.parameters() if weight not in set(hidden)]
    groups: list[dict[str, Any]] = [
        {"params": own, "rotate": rotate, "weight_decay": weight_decay}
        for rotate in (False, True)
        if (own := [weight for weight in hidden if rotate == (max(weight.shape) <= LONGEST_SIDE)])
    ]
    return Soap([*groups, {"params": rest, "weight_decay": 0.0}], 0.0, fused=True)

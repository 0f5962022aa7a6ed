"""The MLP behind V(θ), V(s, θ), Q(s, a, θ) and REINFORCE's V(s)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch as th
from torch import nn

from sb3_pbvf.checks import check_activation, check_flag, check_memory, check_number, check_widths
from sb3_pbvf.critics.soap import LONGEST_SIDE, Soap

# A weight, its gradient, Adam's two moments and a target network, and the copies of four of these that undo an update.
_BYTES_PER_WEIGHT = 36


class ValueNetwork(nn.Module):
    """
    An MLP whose first layer reads an encoding of theta and, apart from it, the state and action.

    :param net_arch: Widths of the hidden layers.
    :param activation_fn: Their activation.
    :param layer_norm: Normalise the first hidden layer.
    :param theta_decay: Weight decay of the path from theta, which then also starts at zero: a run holds few distinct
        policies, and without this the critic explains noise by them.
    :param theta_gain: Multiplies the encoding, and so both the pace at which that path learns and its noise.
    :param weight_decay: Of the hidden layers' other weights.
    :param soap: Train those with SOAP, and not with Adam.
    :param n_forecasts: Further outputs, which are not values.
    """

    def __init__(
        self,
        encoding_size: int,
        local_size: int,
        n_outputs: int = 1,
        *,
        net_arch: Sequence[int],
        activation_fn: type[nn.Module],
        layer_norm: bool,
        theta_decay: float,
        theta_gain: float = 1.0,
        weight_decay: float = 0.0,
        soap: bool = False,
        n_forecasts: int = 0,
    ) -> None:
        super().__init__()
        check_widths("the critic's net_arch", net_arch)
        check_activation(activation_fn)
        if not net_arch:
            # A linear critic, as in SB3. Its two paths still need a layer to meet in.
            net_arch, activation_fn, layer_norm = [n_outputs + n_forecasts], nn.Identity, False
        check_flag("layer_norm", layer_norm)
        check_flag("soap", soap)
        for name, value in ("theta_decay", theta_decay), ("theta_gain", theta_gain), ("weight_decay", weight_decay):
            check_number(name, value)
        n_weights = sum(i * o for i, o in pairwise([encoding_size + local_size, *net_arch]))
        remedy = 'Use `encoding="probing"`, or narrow the `net_arch` in `critic_kwargs`.'
        check_memory(f"A critic of {n_weights:,} weights", _BYTES_PER_WEIGHT * n_weights, remedy)
        self.theta_decay = theta_decay
        self.theta_gain, self.weight_decay, self.soap, self.n_outputs = theta_gain, weight_decay, soap, n_outputs
        self.theta_path = nn.Linear(encoding_size, net_arch[0], bias=local_size == 0)
        self.local_path = nn.Linear(local_size, net_arch[0]) if local_size else None
        if theta_decay and local_size:
            nn.init.zeros_(self.theta_path.weight)
        layers = [nn.LayerNorm(net_arch[0]), activation_fn()] if layer_norm else [activation_fn()]
        for n_in, n_out in pairwise(net_arch):
            layers += [nn.Linear(n_in, n_out), activation_fn()]
        self.body, self.last = nn.Sequential(*layers), nn.Linear(net_arch[-1], n_outputs + n_forecasts)

    def make_optimizer(self, weights: list[nn.Parameter]) -> th.optim.Optimizer:
        """For all of a critic's ``weights``, among which are this network's."""
        hidden = [layer.weight for layer in (self.local_path, *self.body) if isinstance(layer, nn.Linear)]
        groups: list[dict[str, Any]] = [{"params": [self.theta_path.weight], "weight_decay": self.theta_decay}]
        for rotate in False, True:
            if own := [w for w in hidden if rotate == (self.soap and max(w.shape) <= LONGEST_SIDE)]:
                groups.append({"params": own, "weight_decay": self.weight_decay, "rotate": rotate})
        placed = {weight for group in groups for weight in group["params"]}
        groups.append({"params": [weight for weight in weights if weight not in placed], "weight_decay": 0.0})
        return (Soap if self.soap else th.optim.AdamW)(groups, 0.0, fused=True)

    def forward(
        self,
        encodings: th.Tensor,
        local: th.Tensor | None = None,
        index: th.Tensor | None = None,
        forecast: bool = False,
    ) -> th.Tensor:
        """
        Standardised values (groups, states, outputs), or (groups, outputs) without ``local``.

        :param encodings: (policies, features).
        :param local: (groups, states, features) of states and actions.
        :param index: Each group's policy; by default the groups are the policies.
        :param forecast: Append the further outputs.
        """
        hidden = self.theta_path(encodings) * self.theta_gain
        if index is not None:
            hidden = hidden[index]
        if self.local_path is not None:
            hidden = self.local_path(local) + hidden[:, None]
        if forecast:
            return self.last(self.body(hidden))
        return nn.functional.linear(
            self.body(hidden), self.last.weight[: self.n_outputs], self.last.bias[: self.n_outputs]
        )

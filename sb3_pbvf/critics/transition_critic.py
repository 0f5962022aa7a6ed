"""The critic of PSVF and the PAVFs."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.critics.neural import ValueNetwork
from sb3_pbvf.policies import ThetaPolicy


class TransitionCritic(nn.Module):
    """
    V(s, θ) or Q(s, a, θ), standardised.

    :param action_size: Width of what it reads beside the state: an action, a policy's behaviour there, or nothing.
    """

    weights: th.Tensor

    def __init__(self, policy: ThetaPolicy, encoding: Encoding, action_size: int, **network_kwargs: Any) -> None:
        super().__init__()
        self.encoding, self.current = encoding, policy.current
        self.head = ValueNetwork(encoding.size, policy.layout.size + action_size, **network_kwargs)
        # At full weight, an image's many pixels would drown the action's few numbers.
        weights = [part.width**-0.5 if part.is_image else 1 for part in policy.layout.parts.values()]
        self.register_buffer("weights", th.tensor(np.repeat(weights, policy.layout.widths)), persistent=False)

    def inputs(self, rows: th.Tensor, actions: th.Tensor) -> th.Tensor:
        _, mean, scale = self.current()
        return th.cat([((rows - mean) * (scale * self.weights)).float(), actions], -1)

    def forward(self, rows: th.Tensor, actions: th.Tensor, encodings: th.Tensor) -> th.Tensor:
        """Values (policies, states) at rows and actions (policies, states, features)."""
        return self.head(encodings, self.inputs(rows, actions))[..., 0]

"""The values that close an unroll. They are those of the model's own policy."""

from collections.abc import Sequence

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.successor.layers import Regressor
from sb3_pbvf.td.successor.knobs import K


class ActionValues(Regressor):
    """
    Q(s, a). It is linear in discrete actions, so that one pass values them all.

    With continuous actions it also forecasts how the state changes, which shapes its features sooner.
    """

    def __init__(self, policy: ThetaPolicy, net_arch: Sequence[int], activation_fn: type[nn.Module]) -> None:
        self.is_discrete, action_size = not isinstance(policy.action_space, spaces.Box), policy.action_dist.feature_size
        self.n_forecasts = 0 if self.is_discrete or not K.fc else len(policy.layout.tracked)
        n_inputs, n_further = (0, action_size) if self.is_discrete else (action_size, self.n_forecasts)
        super().__init__([policy.layout.size + n_inputs, *net_arch, 1 + n_further], 1, activation_fn, layer_norm=True)
        self.obs_size = policy.layout.size

    def standardised(self, inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The values (..., 1), and the further outputs, of states joined with actions or with their probabilities."""
        outputs = self(inputs[..., : self.obs_size] if self.is_discrete else inputs)
        values, further = outputs.split([1, outputs.shape[-1] - 1], -1)
        if self.is_discrete:
            further = further - further.mean(-1, keepdim=True)
            values = values + (further * inputs[..., self.obs_size :]).sum(-1, keepdim=True)
        return values, further

    def values(self, inputs: th.Tensor) -> th.Tensor:
        return self.scale.to_values(self.standardised(inputs)[0])

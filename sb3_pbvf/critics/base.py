"""What all critics have: an encoding of theta, a scale for their targets, and an optimizer of their own."""

import re
from functools import cached_property
from typing import Any

import torch as th
from torch import nn

from sb3_pbvf.checks import check_flag
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.critics.scaling import TargetScale
from sb3_pbvf.critics.value_network import ValueNetwork
from sb3_pbvf.policies import ThetaPolicy


class Critic(nn.Module):
    """A module whose outputs are standardised values. Its parameters and buffers are saved with the model."""

    policy: ThetaPolicy
    encoding: Encoding

    def __init__(self, policy: ThetaPolicy, encoding: Encoding | None, n_outputs: int = 1) -> None:
        super().__init__()
        # Not as a submodule: the policy's weights are not the critic's.
        vars(self)["policy"] = policy
        self.register_module("encoding", encoding)
        self.n_outputs, self.scale = n_outputs, TargetScale(n_outputs)

    def make_optimizer(self) -> th.optim.Optimizer | None:
        """None if there is nothing to train. The algorithm sets the learning rate."""
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        return th.optim.Adam(weights, 0.0) if weights else None

    @cached_property
    def optimizer(self) -> th.optim.Optimizer | None:
        return self.make_optimizer()

    def descend(self, loss: th.Tensor) -> None:
        """One step of the optimizer."""
        assert self.optimizer is not None, "A critic without parameters must do its own fitting"
        # As `zero_grad` does, without its bookkeeping, which is over 1% of an update.
        for group in self.optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None
        loss.backward()
        self.optimizer.step()

    def rescale(self, targets: th.Tensor, rate: float) -> None:
        """Move the scale towards that of ``targets`` (n, outputs)."""
        self.scale.update(targets, rate, None)

    def check_shape(self, outputs: th.Tensor, shape: tuple[int, ...]) -> th.Tensor:
        """Broadcasting would hide a wrong shape in the loss."""
        if outputs.shape != shape:
            raise ValueError(f"{type(self).__name__}.forward must give the shape {shape}, not {tuple(outputs.shape)}")
        return outputs


class NetworkCritic(Critic):
    """A critic that is a ``ValueNetwork``."""

    def build(self, encoding_size: int, local_size: int, normalize_targets: bool, **network_kwargs: Any) -> None:
        check_flag("normalize_targets", normalize_targets)
        self.scale.enabled = normalize_targets
        self.network = ValueNetwork(encoding_size, local_size, self.n_outputs, **network_kwargs)

    def make_optimizer(self) -> th.optim.Optimizer:
        return self.network.make_optimizer([weight for weight in self.parameters() if weight.requires_grad])

    def rescale(self, targets: th.Tensor, rate: float) -> None:
        self.scale.update(targets, rate, self.network.last)

    def _load_from_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        # Format 1 kept the scale in the network, and that under the name "head", or in a target under none.
        for key in list(state_dict):
            renamed = re.sub(r"^(head\.|network\.)?(shift|spread|n_rescalings)$", r"scale.\2", key)
            renamed = re.sub(r"^(head\.)?(theta_path|local_path|body|last)\.", r"network.\2.", renamed)
            state_dict[renamed] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, *args, **kwargs)

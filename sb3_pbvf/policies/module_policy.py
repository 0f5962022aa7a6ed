"""The policy that a user's own module becomes."""

import copy
from collections.abc import Mapping
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pbvf.checks import check_choice, check_keys
from sb3_pbvf.policies.box_distributions import BoxDistribution
from sb3_pbvf.policies.controller import Controller
from sb3_pbvf.policies.distributions import ActionDistribution, ChoiceDistribution
from sb3_pbvf.policies.module_network import ModuleNetwork
from sb3_pbvf.policies.policies import ThetaPolicy

_KEYS = ("scales", "bounds", "stochastic", "distribution", "log_std_init", "optimizer_class", "optimizer_kwargs")
# The network's tensors that are saved.
_MEASURED = "scales", "probe", "counts"


def module_kwargs(module: nn.Module, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """The ``policy_kwargs`` of a ``ModulePolicy``, with a copy of the module as it is now."""
    if isinstance(module, ThetaPolicy) or hasattr(module, "observation_space"):
        raise ValueError("To start from a trained agent's policy, pass the agent to `from_model`")
    check_keys("policy_kwargs of a module", policy_kwargs, _KEYS)
    return policy_kwargs | {"module": copy.deepcopy(module).cpu()}


class ModulePolicy(ThetaPolicy):
    """
    A user's module, which maps a batch of raw observations to actions in the environment's units.

    :param module: Its trainable parameters are theta, and their present values are the start. It is not changed.
    :param scales: For some parameters by name, the size of a useful change. The others' are measured.
    :param bounds: For some parameters by name, a lower and an upper bound, either of which may be None.
    """

    network: ModuleNetwork
    module: nn.Module
    scales: Mapping[str, Any]
    bounds: Mapping[str, Any]

    def __init__(
        self, *args: Any, module: nn.Module, scales: Mapping[str, Any] | None = None,
        bounds: Mapping[str, Any] | None = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        # Not as a submodule: only theta is trained.
        vars(self).update(module=module, scales=scales or {}, bounds=bounds or {})
        super().__init__(*args, **kwargs)
        for name in _MEASURED:
            self.register_buffer(f"measured_{name}", getattr(self.network, name))
        self.normalizer.anchor()

    def _apply(self, *args: Any, **kwargs: Any) -> ModulePolicy:
        # Another device means other tensors.
        super()._apply(*args, **kwargs)
        vars(self.network).update({name: self.get_buffer(f"measured_{name}") for name in _MEASURED})
        return self

    def _make_action_dist(self) -> ActionDistribution:
        if isinstance(self.action_space, spaces.Box):
            check_choice("distribution of a module's actions", self.distribution, (None, "gaussian", "correlated"))
            dist = super()._make_action_dist()
            assert isinstance(dist, BoxDistribution)
            # The module has already chosen how to reach the bounds.
            dist.applies_tanh = dist.saturates = False
            return dist
        if self.stochastic or self.distribution:
            raise ValueError("A module gives discrete actions and not their probabilities: tune it with PSSVF")
        return ChoiceDistribution(self.action_space)

    def _make_network(self) -> ModuleNetwork:
        controller = Controller(self.module, self.layout, self.observation_space, self.action_space, self.bounds)
        assert isinstance(self.action_dist, (BoxDistribution, ChoiceDistribution))
        return ModuleNetwork(controller, self.normalizer, self.action_dist, self.scales)

    def constructor_arguments(self) -> dict[str, Any]:
        return super().constructor_arguments() | {name: getattr(self, name) for name in ("module", "scales", "bounds")}

    _get_constructor_parameters = constructor_arguments

    def extra_repr(self) -> str:
        return f"(theta): {self.network.size:,} parameters\n(module): {self.module}"

    @property
    def is_fresh(self) -> bool:
        return False

    def step(self, last_share: float = 1.0) -> None:
        """The optimizer's step, in units of the parameters' scales."""
        theta, before = self.theta.data, self.theta.detach().clone()
        # From zero, the optimizer leaves just its step in theta.
        theta.zero_()
        self.optimizer.step()
        theta.copy_(self.network.project(before + theta * self.network.scales * last_share))

    def to_module(self) -> nn.Module:
        """A copy of the user's module with the learned values."""
        module, controller = copy.deepcopy(self.module), self.network.controller
        with th.no_grad():
            for name, values in controller.named(self.theta[: self.network.n_own].cpu()).items():
                module.get_parameter(name).copy_(values)
        return module

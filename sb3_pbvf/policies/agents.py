"""Reads a trained agent's policy, and writes it into one of ours."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_pbvf.policies.box_distributions import BoxDistribution, MixtureDistribution
from sb3_pbvf.policies.distributions import SoftmaxDistribution
from sb3_pbvf.policies.module_policy import ModulePolicy
from sb3_pbvf.policies.policies import MlpPolicy, MultiInputPolicy, ThetaPolicy

#: The keys of ``policy_kwargs`` that leave the deterministic actions as they are.
FREE_KEYS = (
    "stochastic",
    "distribution",
    "log_std_init",
    "n_components",
    "inverse_temperature",
    "optimizer_class",
    "optimizer_kwargs",
)
# For an agent that has no Gaussian to carry over. A fresh policy's noise would drown what it has learned.
_LOG_STD = -2.0


class Agent(NamedTuple):
    """What decides an agent's deterministic actions."""

    policy: str | type[ThetaPolicy] | nn.Module
    policy_kwargs: dict[str, Any]
    #: Each weight (inputs, outputs) and bias. The last layer gives the mean actions, or the logits without padding.
    layers: list[tuple[th.Tensor, th.Tensor]]
    extractor: dict[str, th.Tensor]
    log_std: th.Tensor | None


def read_agent(policy: Any) -> Agent:
    if isinstance(policy, ThetaPolicy):
        return _read_ours(policy)
    name, log_std = type(policy).__name__, None
    if hasattr(policy, "lstm_actor"):
        raise ValueError(f"The LSTM of a {name} cannot be carried over: our policies have no memory")
    if isinstance(policy, ActorCriticPolicy):
        extractor, parts = policy.pi_features_extractor, [policy.mlp_extractor.policy_net, policy.action_net]
        log_std = None if policy.use_sde else getattr(policy, "log_std", None)
    elif isinstance(policy, TD3Policy):
        extractor, parts = policy.actor.features_extractor, [policy.actor.mu]
    elif isinstance(policy, DQNPolicy):
        extractor, parts = policy.q_net.features_extractor, [policy.q_net.q_net]
    elif hasattr(getattr(policy, "actor", None), "latent_pi"):
        if isinstance(policy.actor.mu, nn.Sequential):
            raise ValueError(f"The `clip_mean` of a {name} with `use_sde` cannot be carried over")
        extractor, parts = policy.actor.features_extractor, [policy.actor.latent_pi, policy.actor.mu]
    elif any(cls.__name__ == "ARSPolicy" for cls in type(policy).__mro__):
        extractor, parts = policy.features_extractor, [policy.action_net]
    else:
        raise ValueError(f"A {name} cannot be carried over: use a PPO, A2C, SAC, TD3, DDPG, DQN or ARS model, or ours")
    squashes = bool(policy.squash_output) and isinstance(policy.action_space, spaces.Box)
    modules = [module for part in parts for module in _leaves(part)]
    linears, activation = _dense_layers(modules[: -1 if squashes and type(modules[-1]) is nn.Tanh else None])
    layers: list[tuple[th.Tensor, th.Tensor]]
    layers = [(own.weight.T, own.weight[:, 0] * 0 if own.bias is None else own.bias) for own in linears]
    if isinstance(policy.action_space, spaces.MultiBinary):
        # A Bernoulli logit is the second choice's lead over the first.
        layers[-1] = tuple(th.stack([0 * own, own], -1).flatten(-2) for own in layers[-1])  # type: ignore[assignment]
    kwargs = {"net_arch": [own.out_features for own in linears[:-1]], "activation_fn": activation}
    kwargs |= {"squash_output": squashes, "normalize_images": policy.normalize_images, "log_std_init": _LOG_STD}
    if policy.features_extractor_class is not FlattenExtractor:
        kwargs |= {key: getattr(policy, key) for key in ("features_extractor_class", "features_extractor_kwargs")}
    is_dict = isinstance(policy.observation_space, spaces.Dict)
    if is_dict:
        # SB3's own default, where ours is smaller.
        own_default = {"cnn_output_dim": 256} if policy.features_extractor_class is CombinedExtractor else {}
        kwargs["features_extractor_kwargs"] = own_default | policy.features_extractor_kwargs
    return Agent(MultiInputPolicy if is_dict else MlpPolicy, kwargs, layers, extractor.state_dict(), log_std)


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for child in module:
            yield from _leaves(child)
    elif not isinstance(module, (nn.Dropout, nn.Identity)):
        yield module


def _dense_layers(modules: list[nn.Module]) -> tuple[list[nn.Linear], type[nn.Module]]:
    """They must be linear layers with one kind of activation between them."""
    activation = type(modules[1]) if len(modules) > 1 else nn.Tanh
    for index, module in enumerate(modules):
        is_activation = type(module) is activation and not module.state_dict() and index < len(modules) - 1
        if not (is_activation if index % 2 else isinstance(module, nn.Linear)):
            raise ValueError(f"The {type(module).__name__} in the agent's network cannot be carried over")
    return modules[::2], activation  # type: ignore[return-value]


def _read_ours(policy: ThetaPolicy) -> Agent:
    dist, network = policy.action_dist, policy.network
    log_stds = network.log_stds(policy.theta)
    # A deviation that depends on the state, or a mixture's, has no equal in one plain Gaussian.
    log_std = log_stds if len(log_stds) == dist.action_size and network.sizes[-1] else None
    if isinstance(policy, ModulePolicy):
        kwargs = {"scales": policy.scales, "bounds": policy.bounds, "log_std_init": _LOG_STD}
        return Agent(policy.to_module(), kwargs, [], {}, log_std)
    if isinstance(dist, MixtureDistribution):
        raise ValueError("A mixture of Gaussians cannot be carried over: use `load` to go on training it")
    kwargs = {key: getattr(policy, key) for key in policy.default_kwargs() if key not in FREE_KEYS}
    views, extractor = network.views(policy.theta[None]), network.extractor.state_dict() if network.extractor else {}
    extractor |= network.extractor_weights(views.extractor[0])
    layers = [(weight[0], bias[0, 0]) for weight, bias in views.layers]
    layers[-1] = tuple(own[..., _action_outputs(policy)] for own in layers[-1])  # type: ignore[assignment]
    shipped = next(cls for cls in type(policy).__mro__ if cls.__module__ == ThetaPolicy.__module__)
    return Agent(shipped, kwargs | {"log_std_init": _LOG_STD}, layers, extractor, log_std)


def _action_outputs(policy: ThetaPolicy) -> np.ndarray:
    """The last layer's outputs that are mean actions or logits."""
    dist, outputs = policy.action_dist, np.arange(policy.network.shapes[-1][1])
    if isinstance(dist, BoxDistribution):
        return outputs[dist.mean_outputs]
    assert isinstance(dist, SoftmaxDistribution)
    return outputs if dist.padding is None else outputs[dist.padding.ravel() == 0]


@th.no_grad()
def write_agent(agent: Agent, policy: ThetaPolicy, keeps_noise: bool) -> None:
    """Into a policy that was made with the agent's ``policy_kwargs``."""
    network = policy.network
    if agent.log_std is not None and keeps_noise and len(own := network.log_stds(policy.theta)) == len(agent.log_std):
        own.copy_(agent.log_std)
    if not agent.layers:
        return
    views, outputs = network.views(policy.theta.data[None]), _action_outputs(policy)
    for ours, theirs in zip(views.layers[:-1], agent.layers[:-1], strict=True):
        for own, values in zip(ours, theirs, strict=True):
            own.copy_(values)
    for own, values in zip(views.layers[-1], agent.layers[-1], strict=True):
        if isinstance(policy.action_space, spaces.Discrete):
            # Action values share a large part, which decides nothing and would count as saturation.
            values = values - values.mean(-1, keepdim=True)
        # Each of a mixture's components starts as the agent.
        own[..., outputs] = values.to(own.device).tile(len(outputs) // values.shape[-1])
    if network.extractor is not None:
        network.extractor.load_state_dict(agent.extractor)
        if network.extractor_shapes:
            views.extractor.copy_(th.cat([agent.extractor[name].ravel() for name in network.extractor_shapes]))


def named_statistics(vec_normalize: VecNormalize) -> dict[str, Any]:
    """The running statistics of the observations, under the keys of ``ObservationLayout.parts``."""
    statistics = vec_normalize.obs_rms
    return statistics if isinstance(statistics, dict) else {"": statistics}


def adopt_statistics(vec_normalize: VecNormalize, policy: ThetaPolicy) -> None:
    """Have the policy read raw observations as the wrapper would have passed them on, for good."""
    layout, normalizer, named = policy.layout, policy.normalizer, named_statistics(vec_normalize)
    mean, scale, limit = np.zeros(layout.size), layout.initial_scale.copy(), np.full(layout.size, np.inf)
    for (key, part), end in zip(layout.parts.items(), np.cumsum(layout.widths), strict=True):
        if key in named:
            if not part.adaptive:
                raise ValueError("A VecNormalize of images cannot be carried over: pass it as `env`")
            own = slice(end - part.width, end)
            mean[own], scale[own] = named[key].mean.ravel(), (named[key].var.ravel() + vec_normalize.epsilon) ** -0.5
            limit[own] = np.finfo(float).max
    count, clip = np.array(max(own.count for own in named.values())), np.array(float(vec_normalize.clip_obs))
    normalizer.adopt({"count": count, "mean": mean, "scale": scale, "clip": clip, "limit": limit})
    normalizer.freeze()

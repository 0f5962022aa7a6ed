"""The policies that a critic is asked about, in any of the forms that users hold them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pbvf.checks import check_finite
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch

# Samples of a foreign stochastic policy's action: enough to give its mean to an eighth of its deviation.
_N_SAMPLES = 64
# Thetas that are valued at once, which bounds the memory that their outputs take.
_CHUNK = 1024
_NEEDS_PROBING = 'This critic reads flat parameters of one architecture: train with encoding="probing"'


class Candidates(Protocol):
    """Some policies, as an encoding sees them. For our own policies, both views are differentiable in theta."""

    def behaviour(self, obs: th.Tensor) -> th.Tensor:
        """Their mean actions, and any spreads, on flat observations (states, size): (policies, states, features)."""

    def thetas_like(self, policy: ThetaPolicy) -> th.Tensor:
        """The thetas (policies, parameters) with which ``policy`` would act as they do."""

    def act(self, obs: th.Tensor, rng: Any) -> th.Tensor:
        """Features of the actions that each draws on flat observations of its own, (policies, states, size)."""

    def chunks(self, size: int) -> Sequence[Candidates]:
        """The same policies, at most ``size`` at a time."""

    def __len__(self) -> int: ...


class ThetaCandidates:
    """
    Thetas of the architecture of ``policy``; by default, its own.

    :param known: Observations, and the behaviour on them, if that has been computed already.
    """

    def __init__(self, policy: ThetaPolicy, batch: ThetaBatch | None = None, known: Any = (None, None)) -> None:
        self.policy, self.network, self.batch, self.known = policy, policy.network, batch or policy.current(), known

    def __len__(self) -> int:
        return len(self.batch.theta)

    def chunks(self, size: int) -> list[ThetaCandidates]:
        return [ThetaCandidates(self.policy, piece) for piece in self.batch.chunks(size)]

    def act(self, obs: th.Tensor, rng: Any) -> th.Tensor:
        dist, outputs = self.network.action_dist, self.network.outputs(self.batch, obs.to(self.batch.theta.device))
        actions = dist.sample(to_numpy(outputs), rng).astype(dist.action_dtype)
        return dist.features(th.as_tensor(actions, device=obs.device))

    def behaviour(self, obs: th.Tensor) -> th.Tensor:
        if obs is self.known[0]:
            return self.known[1]
        return self.network.behaviour(self.batch, obs.to(self.batch.theta.device)).to(obs.device)

    def thetas_like(self, policy: ThetaPolicy) -> th.Tensor:
        _, mean, scale = policy.current()
        if self.batch.mean.data_ptr() == mean.data_ptr():
            return self.batch.theta
        if not policy.network.matches(self.network):
            raise ValueError(_NEEDS_PROBING)
        return self.network.rebase(self.batch.to(mean.device), mean, scale)


class ForeignCandidate:
    """
    Anything with SB3's ``predict``, seen through its actions.

    :param wrappers: The VecNormalize through which the critic's observations came, and the one that the policy reads.
    """

    def __init__(self, policy: Any, owner: ThetaPolicy, wrappers: tuple[Any, Any]) -> None:
        self.policy, self.owner, self.wrappers = policy, owner, wrappers

    def __len__(self) -> int:
        return 1

    def chunks(self, size: int) -> list[ForeignCandidate]:
        return [self]

    def act(self, obs: th.Tensor, rng: Any = None) -> th.Tensor:
        dist, observations = self.owner.action_dist, self.owner.layout.unflatten(to_numpy(obs[0]))
        ours, theirs = self.wrappers
        observations = ours.unnormalize_obs(observations) if ours else observations
        observations = theirs.normalize_obs(observations) if theirs else observations
        actions = np.asarray(self.policy.predict(observations, deterministic=not dist.stochastic)[0])
        return dist.features(th.as_tensor(dist.from_env(actions), device=obs.device))[None]

    def behaviour(self, obs: th.Tensor) -> th.Tensor:
        dist = self.owner.action_dist
        n_samples = _N_SAMPLES if dist.stochastic else 1
        features = self.act(obs.repeat(n_samples, 1)[None])[0].unflatten(0, (n_samples, -1))
        return th.cat([features.mean(0), features.std(0, correction=0)], -1)[None, :, : dist.behaviour_size]

    def thetas_like(self, policy: ThetaPolicy) -> th.Tensor:
        raise ValueError(_NEEDS_PROBING)


def as_thetas(name: str, values: Any, size: int) -> np.ndarray:
    """(policies, parameters), checked."""
    try:
        thetas = np.array(to_numpy(values) if isinstance(values, th.Tensor) else values, np.float32, ndmin=2)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must be an array of numbers, (policies, {size})") from error
    if thetas.ndim != 2 or thetas.shape[1] != size or not len(thetas):
        raise ValueError(f"`{name}` must have the shape (policies, {size}) for this policy, not {thetas.shape}")
    check_finite(f"`{name}`", thetas)
    return thetas


def candidates_of(policies: Any, owner: ThetaPolicy, wrapper: VecNormalize | None = None) -> list[Candidates]:
    """
    From thetas of the owner's architecture, a model or a policy, or a list of any of these.

    :param wrapper: The owner's. A model that has no environment is taken to read what the owner reads.
    """
    if hasattr(policies, "predict"):
        for name in "observation_space", "action_space":
            if (space := getattr(policies, name, getattr(owner, name))) != getattr(owner, name):
                raise ValueError(f"A policy's {name} is {space}, and the critic's {getattr(owner, name)}")
        inner = getattr(policies, "policy", policies)
        has_env = isinstance(policies, BaseAlgorithm) and policies.env is not None
        theirs = policies.get_vec_normalize_env() if has_env else wrapper
        wrappers = [own if own and own.norm_obs and theirs is not wrapper else None for own in (wrapper, theirs)]
        is_alike = isinstance(inner, ThetaPolicy) and inner.acts_like(owner) and not any(wrappers)
        return [ThetaCandidates(inner) if is_alike else ForeignCandidate(policies, owner, (wrappers[0], wrappers[1]))]
    if isinstance(policies, Sequence):
        if any(hasattr(own, "predict") or getattr(own, "ndim", 0) == 2 for own in policies):
            return [candidates for own in policies for candidates in candidates_of(own, owner, wrapper)]
        policies = [to_numpy(theta) if isinstance(theta, th.Tensor) else theta for theta in policies]
    thetas = th.as_tensor(as_thetas("policies", policies, owner.network.size), device=owner.device)
    return [ThetaCandidates(owner, owner.current(piece)) for piece in thetas.split(_CHUNK)]

"""Policies that a user asks a critic about, in any of the forms that users hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.checks import check_finite
from sb3_pbvf.critics.encodings import Encoding, ProbingEncoding
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy

# Draws from which the mean and spread of a foreign stochastic policy's actions are estimated.
_N_DRAWS = 64


class ThetaCandidates:
    """Thetas of one architecture, whose outputs mean what the owner's do."""

    def __init__(self, policy: ThetaPolicy, thetas: th.Tensor | None = None) -> None:
        self.network, self.device = policy.network, policy.device
        self.policies = policy.current(thetas)

    def behaviour(self, rows: th.Tensor) -> th.Tensor:
        """(policies, states, features)."""
        return self.network.behaviour(self.policies, rows.to(self.device)).to(rows.device)

    def encode(self, encoding: Encoding) -> th.Tensor:
        if isinstance(encoding, ProbingEncoding):
            return encoding.summarise(self.behaviour(encoding.probes))
        if not encoding.network.matches(self.network):
            raise ValueError('This critic reads flat parameters of one architecture: train with encoding="probing"')
        return encoding(self.policies.to(encoding.current().theta.device))


class ForeignCandidate:
    """Anything with SB3's ``predict``, seen through its actions."""

    def __init__(self, policy: Any, owner: ThetaPolicy) -> None:
        self.policy, self.owner = policy, owner

    def behaviour(self, rows: th.Tensor) -> th.Tensor:
        head = self.owner.head
        n_draws = _N_DRAWS if head.stochastic else 1
        observations = self.owner.layout.unflatten(np.tile(to_numpy(rows), (n_draws, 1)))
        actions = np.asarray(self.policy.predict(observations, deterministic=not head.stochastic)[0])
        features = head.features(th.as_tensor(head.from_env(actions), device=rows.device)).unflatten(0, (n_draws, -1))
        return th.cat([features.mean(0), features.std(0, correction=0)], -1)[None, :, : head.behaviour_size]

    def encode(self, encoding: Encoding) -> th.Tensor:
        if not isinstance(encoding, ProbingEncoding):
            raise ValueError('This critic reads flat parameters of one architecture: train with encoding="probing"')
        return encoding.summarise(self.behaviour(encoding.probes))


Candidates = ThetaCandidates | ForeignCandidate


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


def candidates_of(policies: Any, owner: ThetaPolicy) -> list[Candidates]:
    """From thetas of the owner's architecture, or from a model, a policy or a list of these."""
    if hasattr(policies, "predict"):
        policies = [policies]
    if isinstance(policies, Sequence) and any(hasattr(own, "predict") or _is_batch(own) for own in policies):
        return [candidate for policy in policies for candidate in _wrap(policy, owner)]
    if isinstance(policies, Sequence):
        policies = [to_numpy(theta) if isinstance(theta, th.Tensor) else theta for theta in policies]
    thetas = th.as_tensor(as_thetas("policies", policies, owner.network.size), device=owner.device)
    return [ThetaCandidates(owner, piece) for piece in thetas.split(1024)]


def _is_batch(thetas: Any) -> bool:
    return getattr(thetas, "ndim", 0) == 2


def _wrap(policy: Any, owner: ThetaPolicy) -> list[Candidates]:
    if not hasattr(policy, "predict"):
        return candidates_of(policy, owner)
    for name in "observation_space", "action_space":
        if getattr(policy, name, getattr(owner, name)) != getattr(owner, name):
            raise ValueError(f"A policy's {name} is {getattr(policy, name)}, and the critic's {getattr(owner, name)}")
    inner = getattr(policy, "policy", policy)
    if isinstance(inner, ThetaPolicy) and inner.acts_like(owner):
        return [ThetaCandidates(inner)]
    return [ForeignCandidate(policy, owner)]

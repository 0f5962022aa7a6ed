"""How a critic sees a policy."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.checks import check_choice, check_count, check_subclass
from sb3_pbvf.critics.candidates import Candidates, ThetaCandidates
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch


class Encoding(nn.Module):
    """
    Turns policies into vectors of one size. A subclass sets ``size`` and writes ``forward``.

    A neural critic trains the encoding's parameters with its own. They are saved with the model, as are its buffers.

    :param policy: The model's.
    :param n_probes: The model's argument of that name, for encodings that try a policy in some states.
    """

    size: int
    policy: ThetaPolicy
    #: How many visited states ``choose_states`` keeps.
    n_probes = 0

    def __init__(self, policy: ThetaPolicy, n_probes: int) -> None:
        super().__init__()
        # Not as a submodule: the policy's weights are not the critic's.
        vars(self)["policy"] = policy

    def forward(self, policies: Candidates) -> th.Tensor:
        """(policies, size). The actor's gradient flows through it to theta."""
        raise NotImplementedError

    def choose_states(self, obs: np.ndarray, rng: np.random.Generator) -> None:
        """Receives visited flat observations: before the first fit and, under a Gaussian process, as they drift."""

    @cached_property
    def is_trainable(self) -> bool:
        return any(weight.requires_grad for weight in self.parameters())

    def of(self, batch: ThetaBatch) -> th.Tensor:
        return self(ThetaCandidates(self.policy, batch))

    def of_stored(self, keys: Sequence[Hashable], stored: Mapping[Any, ThetaBatch]) -> th.Tensor:
        """The encodings of some of the policies that ran."""
        return self.of(ThetaBatch.join([stored[key] for key in keys]).to(self.policy.device))

    def with_outputs(self, policy: ThetaPolicy, obs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """A policy's encoding (1, size), and its outputs (1, states, outputs) on flat observations."""
        return self(ThetaCandidates(policy)), policy.network.outputs(policy.current(), obs[None])


class FlatEncoding(Encoding):
    """Theta itself, re-expressed under the current observation statistics."""

    def __init__(self, policy: ThetaPolicy, n_probes: int) -> None:
        super().__init__(policy, n_probes)
        self.size = policy.network.size

    def forward(self, policies: Candidates) -> th.Tensor:
        return self.policy.network.standardise(policies.thetas_like(self.policy))


class ProbingEncoding(Encoding):
    """What a policy does in a set of visited states, ``probes``. Its size does not depend on the policy's."""

    probes: th.Tensor
    chosen: th.Tensor

    def __init__(self, policy: ThetaPolicy, n_probes: int) -> None:
        super().__init__(policy, n_probes)
        self.n_probes, self.size = n_probes, n_probes * policy.action_dist.behaviour_size
        self.register_buffer("probes", th.from_numpy(np.zeros((n_probes, policy.layout.size), policy.layout.dtype)))
        self.register_buffer("chosen", th.tensor(False))
        self.cache: dict[Hashable, np.ndarray] = {}
        self.most_stored = 0

    def forward(self, policies: Candidates) -> th.Tensor:
        return policies.behaviour(self.probes).flatten(1)

    def choose_states(self, obs: np.ndarray, rng: np.random.Generator) -> None:
        self.cache = {}
        self.probes.copy_(th.from_numpy(obs[rng.choice(len(obs), self.n_probes, replace=len(obs) < self.n_probes)]))
        self.chosen.fill_(True)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.cache = {}
        super()._load_from_state_dict(*args, **kwargs)

    def of_stored(self, keys: Sequence[Hashable], stored: Mapping[Any, ThetaBatch]) -> th.Tensor:
        """Each policy is run on the probing states only once."""
        if self.is_trainable:
            return super().of_stored(keys, stored)
        if new := [key for key in keys if key not in self.cache]:
            self.cache.update(zip(new, to_numpy(super().of_stored(new, stored)), strict=True))
            self.most_stored = max(self.most_stored, len(stored))
            if len(self.cache) > 2 * self.most_stored:
                self.cache = {key: encoding for key, encoding in self.cache.items() if key in stored}
        return th.as_tensor(np.array([self.cache[key] for key in keys]), device=self.probes.device)

    def with_outputs(self, policy: ThetaPolicy, obs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        # One pass serves both kinds of state.
        both = policy.network.outputs(policy.current(), th.cat([obs, self.probes])[None])
        outputs, probed = both.split([len(obs), self.n_probes], 1)
        return self(ThetaCandidates(policy, known=(self.probes, policy.action_dist.behaviour(probed)))), outputs


def make_encoding(encoding: str | type[Encoding], policy: ThetaPolicy, n_probes: int) -> Encoding:
    """From an algorithm's ``encoding`` argument: a name or a class."""
    if isinstance(encoding, str):
        check_choice("encoding", encoding, named := {"flat": FlatEncoding, "probing": ProbingEncoding})
        encoding = named[encoding]
    check_subclass("encoding", encoding, Encoding)
    made = encoding(policy, n_probes).to(policy.device)
    check_count(f"{encoding.__name__}.size", getattr(made, "size", None))
    return made

"""How a critic sees a policy."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import Policies


class FlatEncoding(nn.Module):
    """Theta itself, re-expressed under the current observation statistics."""

    def __init__(self, policy: ThetaPolicy) -> None:
        super().__init__()
        self.network, self.current = policy.network, policy.current
        self.size = self.network.size

    def forward(self, policies: Policies) -> th.Tensor:
        _, mean, scale = self.current()
        if policies.mean.data_ptr() == mean.data_ptr():
            return policies.theta
        return self.network.rebase(policies, mean, scale)

    def of_stored(self, keys: Sequence[Hashable], stored: Mapping[Any, Policies]) -> th.Tensor:
        return self(Policies.join([stored[key] for key in keys]).to(self.current().theta.device))


class ProbingEncoding(nn.Module):
    """
    What a policy does in a set of visited states. Its size does not depend on the policy's.

    :param exact: Describe a deterministic choice by its outcome, and not by its logits' softmax. Policies that act
        alike then look alike, whatever their architecture; but there is no slope to climb.
    """

    probes: th.Tensor
    chosen: th.Tensor

    def __init__(self, policy: ThetaPolicy, n_probes: int, exact: bool = False) -> None:
        super().__init__()
        self.network, self.exact, layout = policy.network, exact, policy.layout
        self.size = n_probes * policy.head.behaviour_size
        self.register_buffer("probes", th.from_numpy(np.zeros((n_probes, layout.size), layout.dtype)))
        self.register_buffer("chosen", th.tensor(False))
        self.cache: dict[Hashable, np.ndarray] = {}
        self.most_stored = 0

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.cache = {}
        super()._load_from_state_dict(*args, **kwargs)

    @th.no_grad()
    def of_stored(self, keys: Sequence[Hashable], stored: Mapping[Any, Policies]) -> th.Tensor:
        """The encodings of these stored policies, each of which is run on the probing states only once."""
        if new := [key for key in keys if key not in self.cache]:
            encodings = self(Policies.join([stored[key] for key in new]).to(self.probes.device))
            self.cache.update(zip(new, to_numpy(encodings), strict=True))
            self.most_stored = max(self.most_stored, len(stored))
            if len(self.cache) > 2 * self.most_stored:
                self.cache = {key: encoding for key, encoding in self.cache.items() if key in stored}
        return th.as_tensor(np.array([self.cache[key] for key in keys]), device=self.probes.device)

    def choose(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Take the probing states from ``rows``."""
        picks = rng.choice(len(rows), len(self.probes), replace=len(rows) < len(self.probes))
        self.cache = {}
        self.probes.copy_(th.from_numpy(rows[picks]))
        self.chosen.fill_(True)

    def forward(self, policies: Policies) -> th.Tensor:
        return self.summarise(self.network.behaviour(policies, self.probes))

    def summarise(self, behaviour: th.Tensor) -> th.Tensor:
        """The encodings of policies that behave so (policies, probes, features)."""
        return (self.network.head.sharpen(behaviour) if self.exact else behaviour).flatten(1)


Encoding = FlatEncoding | ProbingEncoding


def make_encoding(name: str, policy: ThetaPolicy, n_probes: int, exact: bool = False) -> Encoding:
    return (FlatEncoding(policy) if name == "flat" else ProbingEncoding(policy, n_probes, exact)).to(policy.device)

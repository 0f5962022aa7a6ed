"""Which theta each transition trains the critic on: fresh ones, or the one that ran."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch as th

from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.td.buffer import ThetaReplayBuffer, Transitions

# Fresh policies per batch. Each costs a pass over the probing states, and 16 leave a dozen transitions to each.
_N_FRESH_POLICIES = 16


class Label(NamedTuple):
    """The thetas of one batch, laid out as (groups, states), where all transitions of a group go with one policy."""

    #: Gives the encodings of the batch's distinct policies.
    encode: Callable[[], th.Tensor]
    #: Each group's policy among them; None if they are the groups.
    index: th.Tensor | None  # type: ignore[assignment]


def _label(encoding: Encoding, encode: Callable[[], th.Tensor], index: th.Tensor | None = None) -> Label:
    return Label(encode if encoding.is_trainable else cache(encode), index)


class FreshLabels:
    """Relabelling: given its action, a transition is valid for every theta, so use ones near the current policy."""

    def __init__(self, encoding: Encoding, perturber: Perturber, std: float, batch_size: int) -> None:
        self.encoding, self.perturber, self.std = encoding, perturber, std
        self.n_groups = min(_N_FRESH_POLICIES, batch_size)

    @th.no_grad()
    def __call__(self, batches: Transitions) -> tuple[list[Label], th.Tensor]:
        """For transitions (batches, groups, states): each batch's label, and its policies' next outputs."""
        policy, (n_batches, n_groups, n_states) = self.perturber.policy, batches.returns.shape
        noise = self.perturber.noise(n_groups, self.std, mirrored=True)[:n_groups]
        thetas = policy.current(policy.theta + th.as_tensor(noise, device=policy.device))
        outputs = policy.network.outputs(thetas, batches.next_obs.transpose(0, 1).flatten(1, 2))
        label = _label(self.encoding, partial(self.encoding.of, thetas))
        return [label] * n_batches, outputs.unflatten(1, (n_batches, n_states)).transpose(0, 1)


class StoredLabels:
    """The policies that ran, as in the paper."""

    def __init__(self, encoding: Encoding, buffer: ThetaReplayBuffer, batch_size: int) -> None:
        self.encoding, self.buffer, self.n_groups = encoding, buffer, batch_size

    def __call__(self, batches: Transitions) -> tuple[list[Label], th.Tensor]:
        distinct = [ids[:, 0].unique(return_inverse=True) for ids in batches.policy_ids]
        encode = partial(self.encoding.of_stored, stored=self.buffer.policies)
        return [_label(self.encoding, partial(encode, ids.tolist()), i) for ids, i in distinct], batches.next_outputs

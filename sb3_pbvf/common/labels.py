"""Which theta each transition of a batch trains the critic on: fresh ones, or the one that ran."""

from typing import NamedTuple

import torch as th

from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.common.replay_buffer import ThetaReplayBuffer, Transitions
from sb3_pbvf.critics.encodings import Encoding


class Labels(NamedTuple):
    """For transitions laid out as (batches, groups, rows), where all rows of a group go with one policy."""

    #: For each batch, its distinct policies' encodings, and each group's index among them unless they are the groups.
    policies: list[tuple[th.Tensor, th.Tensor | None]]
    #: The policies' outputs at the next states.
    next_outputs: th.Tensor


class FreshLabels:
    """Relabelling: given its action, a transition is valid for every theta, so use ones near the current policy."""

    def __init__(self, encoding: Encoding, perturber: Perturber, std: float, batch_size: int) -> None:
        self.encoding, self.perturber, self.std, self.n_groups = encoding, perturber, std, min(16, batch_size)

    def __call__(self, batch: Transitions) -> Labels:
        policy, (n_batches, n_groups, n_rows) = self.perturber.policy, batch.gains.shape
        noise = self.perturber.noise(n_groups, self.std, mirrored=True)[:n_groups]
        policies = policy.current(policy.theta + th.as_tensor(noise, device=policy.device))
        outputs = policy.network.outputs(policies, batch.next_rows.transpose(0, 1).flatten(1, 2))
        next_outputs = outputs.unflatten(1, (n_batches, n_rows)).transpose(0, 1)
        return Labels([(self.encoding(policies), None)] * n_batches, next_outputs)


class StoredLabels:
    """The policies that ran, as in the paper."""

    def __init__(self, encoding: Encoding, buffer: ThetaReplayBuffer, batch_size: int) -> None:
        self.encoding, self.buffer, self.n_groups = encoding, buffer, batch_size

    def __call__(self, batch: Transitions) -> Labels:
        distinct = [draws[:, 0].unique(return_inverse=True) for draws in batch.draws]
        encoded = [(self.encoding.of_stored(draws.tolist(), self.buffer.policies), index) for draws, index in distinct]
        return Labels(encoded, batch.next_outputs)

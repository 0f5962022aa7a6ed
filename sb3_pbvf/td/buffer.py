"""Transitions, each with the policy that made it."""

from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_pbvf.checks import check_arrays
from sb3_pbvf.common.collector import Segment
from sb3_pbvf.interrupts import complete
from sb3_pbvf.policies.arrays import Array
from sb3_pbvf.policies.network import Network, ThetaBatch

# Of the buffer, in a checkpoint: enough to keep the critic from forgetting when training goes on.
_CHECKPOINT_BYTES = 16e6
# However large the observations are, the default buffer holds a few batches.
_LEAST_CAPACITY = 1000
# A component that changes steadily, as a clock does, has only rounding errors for a spread. It gets this share of its
# mean change.
_LEAST_RELATIVE_SPREAD = 0.1


class Transitions(NamedTuple):
    """A sample of n-step transitions. ``outputs`` are those of the policy that ran, which ``policy_ids`` names."""

    obs: Array
    outputs: Array
    actions: Array
    #: The discounted sum of up to n rewards.
    returns: Array
    #: Of the value at ``next_obs``: zero after a termination.
    discounts: Array
    next_obs: Array
    next_outputs: Array
    policy_ids: Array
    #: Of the layout's ``tracked`` components, in the first step.
    changes: Array

    def to(self, device: th.device) -> Transitions:
        return Transitions(*(th.as_tensor(field, device=device) for field in self))

    def standardised_changes(self) -> th.Tensor:
        """For tensors: ``changes`` in units of their spread, as targets of a forecast."""
        changes = self.changes.flatten(0, -2)
        spread = (changes - changes.mean(0)).square().mean(0).sqrt()
        spread = th.maximum(spread, _LEAST_RELATIVE_SPREAD * changes.abs().mean(0)).clamp_min(1e-30)
        return (self.changes / spread).float()

    def flat_batch(self, index: int) -> Transitions:
        """One batch of tensors (batches, groups, states), without its groups."""
        return Transitions(*(field[index].flatten(0, 1) for field in self))


class ThetaReplayBuffer:
    """
    A ring of transitions. A theta is stored once, however many steps it ran, and is dropped with the last of them.

    Memory is taken as it fills.

    :param capacity: By default ``limits["count"]``, or as many as fit in ``limits["bytes"]`` if theta changes every
        ``steps_per_policy``.
    """

    def __init__(self, network: Network, capacity: int | None, steps_per_policy: int, limits: dict[str, Any]) -> None:
        self.network = network
        layout, action_dist = network.layout, network.action_dist
        row, output = (layout.dtype, (layout.size,)), (np.float32, (network.n_outputs,))
        self.fields = {
            "obs": np.dtype(row),
            "next_obs": np.dtype(row),
            "outputs": np.dtype(output),
            "next_outputs": np.dtype(output),
            "actions": np.dtype((action_dist.action_dtype, (action_dist.action_size,))),
            "rewards": np.dtype(np.float64),
            "terminated": np.dtype(bool),
            "first": np.dtype(bool),
            "policy_ids": np.dtype(np.int64),
            # How far ahead the same policy's next step in the episode is stored; 0 if there is none.
            "links": np.dtype(np.int32),
        }
        self.transition_bytes = sum(dtype.itemsize for dtype in self.fields.values())
        self.policy_bytes = 4 * network.size + 16 * layout.size
        fitting = int(limits["bytes"] / (self.transition_bytes + self.policy_bytes / steps_per_policy))
        self.capacity = capacity or max(min(fitting, limits["count"]), _LEAST_CAPACITY)
        # A policy's id is never used again, so that what is cached under it cannot go stale.
        self.n_policies = 0
        self.reset()

    def reset(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.policies: dict[int, ThetaBatch] = {}
        self.n_added = 0
        self._last_use: dict[int, int] = {}
        #: For each environment: its policy, that policy's id, and the number of its last transition.
        self._running: dict[int, tuple[ThetaBatch, int, int]] = {}

    def size(self) -> int:
        return min(self.n_added, self.capacity)

    def add(self, segment: Segment) -> None:
        if segment.done and not (segment.terminated or segment.has_final_obs):
            # Cut by a time limit in a state that was not shown, the last step has nothing to bootstrap from. If it is
            # the episode's only step, nothing was to follow.
            if segment.first and len(segment.rewards) == 1:
                segment = segment._replace(terminated=True)
            else:
                segment = segment._replace(
                    obs=segment.obs[:-1], actions=segment.actions[:-1], rewards=segment.rewards[:-1]
                )
        if not len(segment.rewards):
            return
        policy, policy_id, last = self._running.get(segment.env, (None, 0, 0))
        goes_on = policy is segment.policy and not segment.first
        if policy is not segment.policy:
            policy_id, self.n_policies = self.n_policies, self.n_policies + 1
        outputs = self.network.outputs(segment.policy, segment.obs[None])[0]
        steps = np.arange(len(segment.rewards))
        self._write(
            {
                "obs": segment.obs[:-1],
                "next_obs": segment.obs[1:],
                "outputs": outputs[:-1],
                "next_outputs": outputs[1:],
                "actions": segment.actions,
                "rewards": segment.rewards,
                "terminated": (steps == steps[-1]) & segment.terminated,
                "first": (steps == 0) & segment.first,
                "policy_ids": np.full(len(steps), policy_id),
                "links": steps < steps[-1],
            },
            {policy_id: (segment.policy, len(steps) - 1)},
        )
        if goes_on and last >= self.n_added - self.capacity:
            self.arrays["links"][last % self.capacity] = self.n_added - len(steps) - last
        self._running[segment.env] = segment.policy, policy_id, self.n_added - 1

    def _write(self, values: dict[str, np.ndarray], policies: dict[int, tuple[ThetaBatch, int]]) -> None:
        """Append transitions, and their policies, each with the index of its last transition among them."""
        self.arrays = self.arrays or {name: np.empty(self.capacity, dtype) for name, dtype in self.fields.items()}
        start, end = self.n_added, self.n_added + len(values["rewards"])
        places = np.arange(start, end)[-self.capacity :]
        overwritten = set(self.arrays["policy_ids"][places[places >= self.capacity] % self.capacity].tolist())

        def write() -> None:
            for name, array in self.arrays.items():
                array[places % self.capacity] = values[name][-self.capacity :]
            self.n_added = end
            for policy_id, (policy, last) in policies.items():
                self.policies[policy_id], self._last_use[policy_id] = policy, start + last
            for policy_id in overwritten:
                if self._last_use.get(policy_id, end) < end - self.capacity:
                    self.policies.pop(policy_id, None)
                    del self._last_use[policy_id]

        complete(write)

    def pick(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Places of ``n`` transitions, drawn uniformly."""
        return rng.integers(self.size(), size=n)

    def newest(self, n: int) -> np.ndarray:
        return np.arange(self.n_added - n, self.n_added) % self.capacity

    def sample_obs(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.arrays["obs"][self.pick(n, rng)]

    def stored_obs(self) -> np.ndarray:
        return self.arrays["obs"][: self.size()]

    def stored_policies(self) -> list[ThetaBatch]:
        return list(self.policies.values())

    def start_obs(self, n: int) -> np.ndarray:
        """Up to ``n`` states in which episodes began; if the buffer has lost them all, any states."""
        first = np.flatnonzero(self.arrays["first"][: self.size()])
        places = first if len(first) else np.arange(self.size())
        return self.arrays["obs"][places[:: -(-len(places) // n)]]

    def transitions(self, places: np.ndarray, n_steps: int, gamma: float) -> Transitions:
        """Each looks up to ``n_steps`` ahead, but never past the end of its episode or of its policy's turn."""
        arrays = self.arrays
        last, returns, discounts = places, arrays["rewards"][places], np.full(len(places), gamma)
        for _ in range(n_steps - 1):
            links = arrays["links"][last]
            last = (last + links) % self.capacity
            returns = returns + (links > 0) * discounts * arrays["rewards"][last]
            discounts = np.where(links > 0, discounts * gamma, discounts)
        own = {name: arrays[name].take(places, 0) for name in ("obs", "outputs", "actions", "policy_ids")}
        ahead = {name: arrays[name].take(last, 0) for name in ("next_obs", "next_outputs")}
        tracked = self.network.layout.tracked
        own["changes"] = np.subtract(arrays["next_obs"][places[:, None], tracked], own["obs"][:, tracked], dtype=float)
        return Transitions(returns=returns, discounts=discounts * ~arrays["terminated"][last], **own, **ahead)

    def export(self, for_checkpoint: bool = False) -> dict[str, np.ndarray]:
        """The content, oldest first. If it is too large for a checkpoint, the whole turns of evenly spread policies."""
        max_bytes = _CHECKPOINT_BYTES if for_checkpoint else np.inf
        if not self.size():
            return {}
        places = self.newest(self.size())
        policy_ids = np.array(sorted(self.policies))
        n_bytes = self.size() * self.transition_bytes + len(policy_ids) * self.policy_bytes
        kept = np.arange(len(places))
        if n_bytes > max_bytes:
            policy_ids = policy_ids[
                np.linspace(len(policy_ids) - 1, 0, max(int(len(policy_ids) * max_bytes / n_bytes), 1)).astype(int)[
                    ::-1
                ]
            ]
            kept = np.flatnonzero(np.isin(self.arrays["policy_ids"][places], policy_ids))
            kept = kept[-max(int(max_bytes / self.transition_bytes), 1) :]
        arrays = {name: array[places[kept]] for name, array in self.arrays.items()}
        arrays["links"][:] = kept.searchsorted(kept + arrays["links"]) - np.arange(len(kept))
        policy_ids, arrays["policy_ids"] = np.unique(arrays["policy_ids"], return_inverse=True)
        return {**arrays, **ThetaBatch.join([self.policies[policy_id] for policy_id in policy_ids.tolist()])._asdict()}

    def check(self, arrays: dict[str, np.ndarray]) -> None:
        """Refuse arrays that are not an ``export`` of a buffer like this one."""
        n, n_policies = (np.shape(arrays.get(name, ()))[:1] for name in ("rewards", "theta"))
        sizes = {"theta": self.network.size, "mean": self.network.layout.size, "scale": self.network.layout.size}
        shapes = {name: n + dtype.shape for name, dtype in self.fields.items()}
        shapes |= {name: (*n_policies, size) for name, size in sizes.items()}
        check_arrays(arrays, shapes, "It must be a replay buffer saved with the same environment and `policy_kwargs`.")
        policy_ids, links = arrays["policy_ids"], arrays["links"]
        if np.any(
            (policy_ids < 0) | (policy_ids >= n_policies[0]) | (links < 0) | (links >= np.arange(len(links), 0, -1))
        ):
            raise ValueError("The data's `policy_ids` or `links` point outside it")

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays:
            self.check(arrays)

        def replace() -> None:
            self.reset()
            self.extend(arrays)

        complete(replace)

    def extend(self, arrays: dict[str, np.ndarray]) -> None:
        """Add what ``export`` gave, keeping the newest if it does not fit."""
        if not arrays:
            return
        self._running = {}
        values = {name: arrays[name][-self.capacity :] for name in self.fields}
        policies, first = ThetaBatch(*(arrays[field] for field in ThetaBatch._fields)).chunks(1), self.n_policies
        last_uses = {policy_id: index for index, policy_id in enumerate(values["policy_ids"].tolist())}
        self.n_policies += len(policies)
        self._write(
            {**values, "policy_ids": values["policy_ids"] + first},
            {first + policy_id: (policies[policy_id].copy(), last) for policy_id, last in last_uses.items()},
        )

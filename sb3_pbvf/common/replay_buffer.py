"""Transitions, each with the policy that made it."""

from typing import Any, NamedTuple

import numpy as np

from sb3_pbvf.checks import check_arrays
from sb3_pbvf.common.collector import Segment
from sb3_pbvf.interrupts import complete
from sb3_pbvf.policies.arrays import Array
from sb3_pbvf.policies.network import Network, Policies


class Transitions(NamedTuple):
    """A sample of n-step transitions. ``outputs`` are those of the policy that ran, which ``draws`` names."""

    rows: Array
    outputs: Array
    actions: Array
    gains: Array
    #: Of the value at ``next_rows``: zero after a termination.
    discounts: Array
    next_rows: Array
    next_outputs: Array
    draws: Array
    #: Of the layout's ``tracked`` components, in the first step.
    changes: Array


class ThetaReplayBuffer:
    """
    A ring of transitions. A theta is stored once, however many steps it ran, and is dropped with the last of them.

    Memory is taken as it fills.

    :param capacity: By default ``limits["count"]``, or as many as fit in ``limits["bytes"]`` if theta changes every
        ``steps_per_policy``.
    """

    def __init__(self, network: Network, capacity: int | None, steps_per_policy: int, limits: dict[str, Any]) -> None:
        self.network = network
        layout, head = network.layout, network.head
        row, output = (layout.dtype, (layout.size,)), (np.float32, (network.n_outputs,))
        self.fields = {
            "rows": np.dtype(row),
            "next_rows": np.dtype(row),
            "outputs": np.dtype(output),
            "next_outputs": np.dtype(output),
            "actions": np.dtype((head.action_dtype, (head.action_size,))),
            "rewards": np.dtype(np.float64),
            "terminated": np.dtype(bool),
            "first": np.dtype(bool),
            "draws": np.dtype(np.int64),
            # How far ahead the same policy's next step in the episode is stored; 0 if there is none.
            "links": np.dtype(np.int32),
        }
        self.transition_bytes = sum(dtype.itemsize for dtype in self.fields.values())
        self.policy_bytes = 4 * network.size + 16 * layout.size
        fitting = int(limits["bytes"] / (self.transition_bytes + self.policy_bytes / steps_per_policy))
        self.capacity = capacity or max(min(fitting, limits["count"]), 1000)
        # A draw's number is never used again, so that what is cached under it cannot go stale.
        self.n_draws = 0
        self.reset()

    def reset(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.policies: dict[int, Policies] = {}
        self.n_added = 0
        self._last_use: dict[int, int] = {}
        #: For each environment: its policy, that policy's draw, and the number of its last transition.
        self._running: dict[int, tuple[Policies, int, int]] = {}

    def forget_running(self) -> None:
        """The environments were reset, so no later step continues a stored one."""
        self._running = {}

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
                    rows=segment.rows[:-1], actions=segment.actions[:-1], rewards=segment.rewards[:-1]
                )
        if not len(segment.rewards):
            return
        policy, draw, last = self._running.get(segment.env, (None, 0, 0))
        goes_on = policy is segment.policy and not segment.first
        if policy is not segment.policy:
            draw, self.n_draws = self.n_draws, self.n_draws + 1
        outputs = self.network.outputs(segment.policy, segment.rows[None])[0]
        steps = np.arange(len(segment.rewards))
        self._write(
            {
                "rows": segment.rows[:-1],
                "next_rows": segment.rows[1:],
                "outputs": outputs[:-1],
                "next_outputs": outputs[1:],
                "actions": segment.actions,
                "rewards": segment.rewards,
                "terminated": (steps == steps[-1]) & segment.terminated,
                "first": (steps == 0) & segment.first,
                "draws": np.full(len(steps), draw),
                "links": steps < steps[-1],
            },
            {draw: (segment.policy, len(steps) - 1)},
        )
        if goes_on and last >= self.n_added - self.capacity:
            self.arrays["links"][last % self.capacity] = self.n_added - len(steps) - last
        self._running[segment.env] = segment.policy, draw, self.n_added - 1

    def _write(self, values: dict[str, np.ndarray], policies: dict[int, tuple[Policies, int]]) -> None:
        """Append transitions, and their policies, each with the index of its last transition among them."""
        self.arrays = self.arrays or {name: np.empty(self.capacity, dtype) for name, dtype in self.fields.items()}
        start, end = self.n_added, self.n_added + len(values["rewards"])
        places = np.arange(start, end)[-self.capacity :]
        overwritten = set(self.arrays["draws"][places[places >= self.capacity] % self.capacity].tolist())

        def write() -> None:
            for name, array in self.arrays.items():
                array[places % self.capacity] = values[name][-self.capacity :]
            self.n_added = end
            for draw, (policy, last) in policies.items():
                self.policies[draw], self._last_use[draw] = policy, start + last
            for draw in overwritten:
                if self._last_use.get(draw, end) < end - self.capacity:
                    self.policies.pop(draw, None)
                    del self._last_use[draw]

        complete(write)

    def pick(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Places of ``n`` transitions, drawn uniformly."""
        return rng.integers(self.size(), size=n)

    def start_rows(self, n: int) -> np.ndarray:
        """Up to ``n`` states in which episodes began; if the buffer has lost them all, any states."""
        first = np.flatnonzero(self.arrays["first"][: self.size()])
        places = first if len(first) else np.arange(self.size())
        return self.arrays["rows"][places[:: -(-len(places) // n)]]

    def transitions(self, places: np.ndarray, n_steps: int, gamma: float) -> Transitions:
        """Each looks up to ``n_steps`` ahead, but never past the end of its episode or of its policy's turn."""
        arrays = self.arrays
        last, gains, discounts = places, arrays["rewards"][places], np.full(len(places), gamma)
        for _ in range(n_steps - 1):
            links = arrays["links"][last]
            last = (last + links) % self.capacity
            gains = gains + (links > 0) * discounts * arrays["rewards"][last]
            discounts = np.where(links > 0, discounts * gamma, discounts)
        own = {name: arrays[name].take(places, 0) for name in ("rows", "outputs", "actions", "draws")}
        ahead = {name: arrays[name].take(last, 0) for name in ("next_rows", "next_outputs")}
        tracked = self.network.layout.tracked
        own["changes"] = np.subtract(
            arrays["next_rows"][places[:, None], tracked], own["rows"][:, tracked], dtype=float
        )
        return Transitions(gains=gains, discounts=discounts * ~arrays["terminated"][last], **own, **ahead)

    def export(self, max_bytes: float = np.inf) -> dict[str, np.ndarray]:
        """The content, oldest first; if it is over ``max_bytes``, the whole turns of evenly spread policies."""
        if not self.size():
            return {}
        places = np.arange(self.n_added - self.size(), self.n_added) % self.capacity
        draws = np.array(sorted(self.policies))
        n_bytes = self.size() * self.transition_bytes + len(draws) * self.policy_bytes
        kept = np.arange(len(places))
        if n_bytes > max_bytes:
            draws = draws[
                np.linspace(len(draws) - 1, 0, max(int(len(draws) * max_bytes / n_bytes), 1)).astype(int)[::-1]
            ]
            kept = np.flatnonzero(np.isin(self.arrays["draws"][places], draws))
            kept = kept[-max(int(max_bytes / self.transition_bytes), 1) :]
        arrays = {name: array[places[kept]] for name, array in self.arrays.items()}
        arrays["links"][:] = kept.searchsorted(kept + arrays["links"]) - np.arange(len(kept))
        draws, arrays["draws"] = np.unique(arrays["draws"], return_inverse=True)
        return {**arrays, **Policies.join([self.policies[draw] for draw in draws])._asdict()}

    def check(self, arrays: dict[str, np.ndarray]) -> None:
        """Refuse arrays that are not an ``export`` of a buffer like this one."""
        n, n_draws = (np.shape(arrays.get(name, ()))[:1] for name in ("rewards", "theta"))
        sizes = {"theta": self.network.size, "mean": self.network.layout.size, "scale": self.network.layout.size}
        shapes = {name: n + dtype.shape for name, dtype in self.fields.items()}
        shapes |= {name: (*n_draws, size) for name, size in sizes.items()}
        check_arrays(arrays, shapes, "It must be a replay buffer saved with the same environment and `policy_kwargs`.")
        draws, links = arrays["draws"], arrays["links"]
        if np.any((draws < 0) | (draws >= n_draws[0]) | (links < 0) | (links >= np.arange(len(links), 0, -1))):
            raise ValueError("The data's `draws` or `links` point outside it")

    def extend(self, arrays: dict[str, np.ndarray]) -> None:
        """Add what ``export`` gave, keeping the newest if it does not fit."""
        if not arrays:
            return
        self.forget_running()
        values = {name: arrays[name][-self.capacity :] for name in self.fields}
        policies, first = Policies(*(arrays[field] for field in Policies._fields)).chunks(1), self.n_draws
        last_uses = {draw: index for index, draw in enumerate(values["draws"].tolist())}
        self.n_draws += len(policies)
        self._write(
            {**values, "draws": values["draws"] + first},
            {first + draw: (policies[draw].copy(), last) for draw, last in last_uses.items()},
        )

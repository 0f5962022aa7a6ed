"""What PSSVF keeps of its episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_pbvf.policies.network import Policies

STATES_PER_EPISODE = 8


@dataclass(eq=False)
class Episode:
    """A policy, its return, and a uniform sample of the states it met."""

    policy: Policies
    states: np.ndarray
    total: float = 0.0
    #: The return that a reward of one per step would give.
    duration: float = 0.0
    length: int = 0

    def extend(self, rows: np.ndarray, rewards: np.ndarray, gamma: float, rng: np.random.Generator) -> None:
        discounts = gamma ** np.arange(self.length, self.length + len(rewards))
        self.total += float(rewards @ discounts)
        self.duration += float(discounts.sum())
        self.length += len(rewards)
        picks = (rng.random(STATES_PER_EPISODE) * self.length).astype(int)
        new = picks < len(rewards)
        self.states[new] = rows[picks[new]]

    @classmethod
    def of(cls, policy: Policies, like: np.ndarray) -> "Episode":
        """An empty episode, for rows such as ``like``."""
        return cls(policy, np.empty((STATES_PER_EPISODE, like.shape[1]), like.dtype))


class EpisodeMemory:
    """
    At most ``capacity`` episodes, oldest first: the last ``window``, and an even spread over all those before.

    It is saved with the model, because for a Gaussian process the data is the critic.
    """

    def __init__(self, capacity: int, window: int) -> None:
        self.capacity, self.window = capacity, min(window, capacity)
        self.episodes: list[Episode] = []
        self.numbers: list[int] = []

    def __len__(self) -> int:
        return len(self.episodes)

    def add(self, episode: Episode) -> None:
        self.episodes.append(episode)
        self.numbers.append(self.numbers[-1] + 1 if self.numbers else 0)
        self._thin()

    def _thin(self) -> None:
        while len(self) > self.capacity:
            older = np.array(self.numbers[: len(self) - self.window + 1])
            crowded = 1 + int(np.argmin(older[2:] - older[:-2])) if len(older) > 2 else 0
            del self.episodes[crowded], self.numbers[crowded]

    def recent(self) -> list[Episode]:
        return self.episodes[-self.window :]

    def export(self) -> dict[str, np.ndarray]:
        if not self.episodes:
            return {}
        arrays = Policies.join([episode.policy for episode in self.episodes])._asdict()
        for field in "states", "total", "duration", "length":
            arrays[field] = np.array([getattr(episode, field) for episode in self.episodes])
        return {**arrays, "number": np.array(self.numbers)}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.episodes, self.numbers = [], []
        if arrays:
            for i, policy in enumerate(Policies(*(arrays[field] for field in Policies._fields)).chunks(1)):
                scalars = (arrays[field][i].item() for field in ("total", "duration", "length"))
                self.episodes.append(Episode(policy.copy(), arrays["states"][i].copy(), *scalars))
            self.numbers = arrays["number"].tolist()
            self._thin()


def policies_of(episodes: Sequence[Episode], device: th.device) -> Policies:
    return Policies.join([episode.policy for episode in episodes]).to(device)


def states_of(episodes: Sequence[Episode]) -> np.ndarray:
    return np.concatenate([episode.states for episode in episodes])


def returns_of(episodes: Sequence[Episode], alive_bonus_offset: float) -> np.ndarray:
    """(episodes, 2): the return that is optimised, and the environment's own."""
    totals = np.array([episode.total for episode in episodes])
    durations = np.array([episode.duration for episode in episodes]) if alive_bonus_offset else 0.0
    return np.stack([totals + alive_bonus_offset * durations, totals], 1)

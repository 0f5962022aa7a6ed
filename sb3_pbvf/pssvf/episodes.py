"""What PSSVF keeps of its episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.checks import check_arrays, check_keys
from sb3_pbvf.common.collector import Segment
from sb3_pbvf.common.start_order import StartOrder
from sb3_pbvf.critics.candidates import as_thetas
from sb3_pbvf.interrupts import complete
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.equations import discounted_length, discounted_return

#: In place of a group's number: for an episode that shared no seed, and one whose noise proved too wide to train on.
UNGROUPED, ASIDE = -1, -2
#: Kept of each episode, for probing and calibration: 64 episodes then offer several for each probing state.
STATES_PER_EPISODE = 8
# States that are made up for a user's data that has none: as many as there are probing states by default.
_MADE_UP_STATES = 64
# The saved arrays' names for an episode's numbers.
_SCALARS = {"returns": "total", "durations": "duration", "lengths": "length"}
# An episode's rewards are kept as sums over spans of time that start here: single steps at first, and then spans of
# an eighth of their start. Another discount then misjudges a reward by under 3% of its size, and steady ones never.
_SPAN_STARTS = np.unique(np.geomspace(1, 1e6, 120).astype(int)) - 1


@dataclass(eq=False)
class Episode:
    """A policy, its return, and states that it met: the first, then a uniform sample."""

    policy: ThetaBatch
    states: np.ndarray
    total: float = 0.0
    #: The return that a reward of one per step would give.
    duration: float = 0.0
    length: int = 0
    #: Undiscounted, per span of time. NaN if they are not known.
    rewards: np.ndarray = field(default_factory=lambda: np.zeros(len(_SPAN_STARTS), np.float32))
    group: int = UNGROUPED

    def extend(self, obs: np.ndarray, rewards: np.ndarray, gamma: float, rng: np.random.Generator) -> None:
        first, end = _SPAN_STARTS.searchsorted((self.length, self.length + len(rewards) - 1), "right").tolist()
        starts = np.maximum(_SPAN_STARTS[first - 1 : end] - self.length, 0)
        self.rewards[first - 1 : end] += np.add.reduceat(rewards, starts)
        self.total += discounted_return(rewards, gamma, self.length)
        self.duration += len(rewards) if gamma == 1 else discounted_return(np.ones(len(rewards)), gamma, self.length)
        self.length += len(rewards)
        picks = (rng.random(STATES_PER_EPISODE) * self.length).astype(int)
        picks[0] = 0 if self.length == len(rewards) else self.length
        new = slice(None) if self.length == len(rewards) else picks < len(rewards)
        self.states[new] = obs.take(picks[new] * (len(obs) - 1) // len(rewards), 0)

    def discounted(self, gamma: float) -> Episode | None:
        """This episode under another discount; None if its rewards are not known."""
        if np.isnan(self.rewards[0]):
            return None
        edges = np.append(_SPAN_STARTS[self.length > _SPAN_STARTS], self.length)
        discounts = np.diff(discounted_length(edges, gamma)) / np.diff(edges)
        total = float(self.rewards[: len(discounts)] @ discounts)
        return replace(self, total=total, duration=float(discounted_length(self.length, gamma)))


class EpisodeMemory:
    """
    At most ``capacity`` episodes, oldest first: the last ``window``, and an even spread over all those before.

    It is saved with the model, because for a Gaussian process the data is the critic.
    """

    def __init__(self, policy: ThetaPolicy, capacity: int, window: int, gamma: float) -> None:
        self.policy, self.capacity, self.window, self.gamma = policy, capacity, min(window, capacity), gamma
        self.episodes: list[Episode] = []
        self.numbers: list[int] = []
        #: Changes whenever the episodes do.
        self.version = 0
        #: Whether any episode was ever set aside. Without one, a large memory need not be searched.
        self.has_aside = False
        self.running: dict[int, Episode] = {}
        self.order: StartOrder[Episode] = StartOrder()

    def __len__(self) -> int:
        return len(self.episodes)

    @property
    def n_seen(self) -> int:
        return self.numbers[-1] + 1 if self.numbers else 0

    def begin(self, order: StartOrder[Episode]) -> int:
        """Forget the running episodes, and keep those that waited for them. Give the number of these."""
        waiting, self.running, self.order = self.order.drain(), {}, order
        return self.extend(waiting)

    def record(self, segment: Segment, rng: np.random.Generator) -> Episode:
        """Add some steps to their running episode."""
        states = np.empty((STATES_PER_EPISODE, segment.obs.shape[1]), segment.obs.dtype)
        episode = self.running.setdefault(segment.episode, Episode(segment.policy, states))
        episode.extend(segment.obs, segment.rewards, self.gamma, rng)
        return episode

    def finish(self, number: int) -> int:
        """Give the number of episodes that are kept now that this one has ended."""
        return self.extend(self.order.finish(number, self.running.pop(number)))

    def extend(self, episodes: list[Episode]) -> int:
        n_before, numbers = len(self), range(self.n_seen, self.n_seen + len(episodes))

        self.has_aside |= any(episode.group == ASIDE for episode in episodes)

        def append() -> None:
            self.episodes[n_before:], self.numbers[n_before:], self.version = episodes, numbers, self.version + 1

        complete(append)
        if len(self) > self.capacity:
            self._replace(list(self.episodes), list(self.numbers))
        return len(episodes)

    def _replace(self, episodes: list[Episode], numbers: list[int]) -> None:
        while len(episodes) > self.capacity:
            older = np.array(numbers[: len(episodes) - self.window + 1])
            crowded = 1 + int(np.argmin(older[2:] - older[:-2])) if len(older) > 2 else 0
            del episodes[crowded], numbers[crowded]
        # In one call, which no interrupt can split.
        vars(self).update(episodes=episodes, numbers=numbers, version=self.version + 1)

    def discount(self, gamma: float) -> None:
        """Bring the returns to another discount. Episodes whose rewards are not known can no longer be used."""
        kept = {n: new for n, old in zip(self.numbers, self.episodes, strict=True) if (new := old.discounted(gamma))}
        self._replace(list(kept.values()), list(kept))
        for episodes in self.running, self.order.held:
            episodes.update({number: own.discounted(gamma) or own for number, own in episodes.items()})
        self.gamma = gamma

    def recent(self, n: int | None = None) -> list[Episode]:
        """The newest ``n`` episodes that are fit to train on; by default, the window."""
        useful = (episode for episode in reversed(self.episodes) if episode.group != ASIDE)
        return list(islice(useful, self.window if n is None else n))[::-1]

    def useful(self) -> list[Episode]:
        """All that are fit to train on."""
        return [episode for episode in self.episodes if episode.group != ASIDE] if self.has_aside else self.episodes

    def stored_policies(self) -> list[ThetaBatch]:
        return [episode.policy for episode in self.episodes]

    def stored_obs(self) -> np.ndarray:
        return states_of(self.episodes)

    def export(self, for_checkpoint: bool = False) -> dict[str, np.ndarray]:
        if not self.episodes:
            return {}
        arrays = ThetaBatch.join([episode.policy for episode in self.episodes])._asdict()
        for name, attribute in {"states": "states", "rewards": "rewards", "groups": "group", **_SCALARS}.items():
            arrays[name] = np.array([getattr(episode, attribute) for episode in self.episodes])
        return {**arrays, "numbers": np.array(self.numbers)}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        arrays = arrays and complete_data(arrays, self.policy)
        self._replace(*(episodes_of(arrays, self.gamma), arrays["numbers"].tolist()) if arrays else ([], []))
        self.has_aside = bool(arrays) and ASIDE in arrays["groups"]


def episodes_of(arrays: dict[str, np.ndarray], gamma: float) -> list[Episode]:
    """From what ``complete_data`` gives, with returns under this discount."""
    policies = ThetaBatch(*(arrays[name] for name in ThetaBatch._fields)).chunks(1)
    scalars = (arrays[name].tolist() for name in (*_SCALARS, "groups"))
    columns = zip(policies, arrays["states"], arrays["rewards"], *scalars, strict=True)
    episodes = [
        Episode(policy.copy(), states.copy(), total, duration, length, rewards.astype(np.float32), int(group))
        for policy, states, rewards, total, duration, length, group in columns
    ]
    # A duration tells which discount the return was made with. A user's own data has none.
    differs = (arrays["durations"] > 0) & ~np.isclose(arrays["durations"], discounted_length(arrays["lengths"], gamma))
    for index in np.flatnonzero(differs & (arrays["lengths"] > 0)):
        if (episode := episodes[index].discounted(gamma)) is None:
            raise ValueError(
                f"The data's returns were not discounted by {gamma}: use the `gamma` that it was made with"
            )
        episodes[index] = episode
    return episodes


def episode_bytes(policy: ThetaPolicy) -> int:
    """Of a theta, its statistics and its states."""
    return 4 * policy.network.size + policy.layout.size * (16 + STATES_PER_EPISODE * policy.layout.dtype.itemsize)


def policies_of(episodes: Sequence[Episode], device: th.device) -> ThetaBatch:
    return ThetaBatch.join([episode.policy for episode in episodes]).to(device)


def states_of(episodes: Sequence[Episode]) -> np.ndarray:
    return np.concatenate([episode.states for episode in episodes])


def returns_of(episodes: Sequence[Episode], alive_bonus_offset: float) -> np.ndarray:
    """(episodes, 2): the return that is optimised, and the environment's own."""
    totals = np.array([episode.total for episode in episodes])
    durations = np.array([episode.duration for episode in episodes]) if alive_bonus_offset else 0.0
    return np.stack([totals + alive_bonus_offset * durations, totals], 1)


def complete_data(data: Any, policy: ThetaPolicy) -> dict[str, np.ndarray]:
    """A user's ``(theta, returns)`` or dict of arrays, checked, in the form that ``EpisodeMemory.restore`` takes."""
    if isinstance(data, (tuple, list)) and len(data) == 2:
        data = {"theta": data[0], "returns": data[1]}
    if not isinstance(data, Mapping) or "theta" not in data or "returns" not in data:
        raise ValueError("The data must be (theta, returns), a dict with these keys, or a file that PSSVF saved")
    check_keys("the data", data, [*ThetaBatch._fields, *_SCALARS, "states", "numbers", "rewards", "groups"])
    theta, current, layout = as_thetas("theta", data["theta"], policy.network.size), policy.snapshot(), policy.layout
    n, rng = len(theta), np.random.default_rng(0)
    picks = rng.integers(_MADE_UP_STATES, size=(n, STATES_PER_EPISODE))
    defaults = {
        "mean": current.mean.repeat(n, 0),
        "scale": current.scale.repeat(n, 0),
        "states": policy.plausible_obs(_MADE_UP_STATES, rng)[picks].astype(layout.dtype),
        "durations": np.zeros(n),
        "lengths": np.zeros(n, int),
        "numbers": np.arange(n),
        "groups": np.full(n, UNGROUPED),
    }
    arrays = {**defaults, **{name: np.asarray(values) for name, values in data.items()}, "theta": theta}
    if arrays["returns"].shape == (n, 1):
        arrays["returns"] = arrays["returns"][:, 0]
    shapes = {name: default.shape for name, default in defaults.items()} | {"returns": (n,)}
    shapes["states"] = (n, max((1, *arrays["states"].shape[1:2])), layout.size)
    remedy = f"It needs one entry for each of the {n} thetas, from this model's environment."
    check_arrays(arrays, shapes, remedy)
    rewards = arrays.setdefault("rewards", np.full((n, len(_SPAN_STARTS)), np.nan, np.float32))
    check_arrays({"rewards": np.nan_to_num(rewards)}, {"rewards": (n, len(_SPAN_STARTS))}, remedy)
    picks = np.linspace(0, arrays["states"].shape[1] - 1, STATES_PER_EPISODE).round().astype(int)
    arrays["states"] = arrays["states"][:, picks]
    return arrays | {name: arrays[name].astype(defaults[name].dtype) for name in ("mean", "scale", "states")}

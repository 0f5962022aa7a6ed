"""PSSVF's episodes come in groups that share a seed, so that their returns can be compared."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.episodes import Episode


class Role(IntEnum):
    """Which policy an episode runs. The values are saved."""

    #: The search's centre plus noise.
    PERTURBED = 0
    #: The centre itself.
    CENTRE = 1
    #: The model's own policy, which follows the centre.
    PUBLISHED = 2
    #: The policy that a warm start began with.
    ORIGIN = 3


@dataclass(eq=False)
class Group:
    number: int
    roles: list[Role]
    #: The size of its perturbations, and whether that is a rung of the ladder of sizes.
    noise: float
    is_rung: bool
    #: By the index of the role. NaN stands for an episode that was not seen whole.
    returns: dict[int, float] = field(default_factory=dict)
    seed: int | None = None
    #: The centre's theta when it ran.
    centre: np.ndarray | None = None
    #: For a perturbation of one parameter, by the index of its role: which, and the size of its noise.
    axes: dict[int, tuple[int, float]] = field(default_factory=dict)
    #: A rung's episodes and observations, which training uses only if the rung is chosen.
    episodes: list[Episode] = field(default_factory=list)
    obs: list[np.ndarray] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return len(self.returns) == len(self.roles)

    def returns_of(self, role: Role) -> list[float]:
        return [own for index, own in self.returns.items() if self.roles[index] == role and not math.isnan(own)]

    def success_rate(self) -> float | None:
        """The share of the perturbations that did at least as well as the centre, if both ran."""
        centre, perturbed = self.returns_of(Role.CENTRE), self.returns_of(Role.PERTURBED)
        return sum(own >= centre[0] for own in perturbed) / len(perturbed) if centre and perturbed else None

    def successes_by_axis(self) -> dict[tuple[int, float], bool]:
        """Whether any perturbation along each axis did at least as well as the centre."""
        successes: dict[tuple[int, float], bool] = {}
        for centre in self.returns_of(Role.CENTRE):
            for place, axis in self.axes.items():
                if not math.isnan(own := self.returns[place]):
                    successes[axis] = successes.get(axis, False) or own >= centre
        return successes


class Trial(NamedTuple):
    """One episode's place in its group."""

    group: Group
    place: int
    is_seeded: bool = False

    @property
    def role(self) -> Role:
        return self.group.roles[self.place]


class Groups:
    """
    Hands out trials in order, and keeps each group until it has been judged.

    A VecEnv resets an environment before its next policy is drawn, so seeds are asked for ahead of the trials.

    :param plan: Makes the group of a given number.
    """

    def __init__(self, plan: Callable[[int], Group]) -> None:
        self.plan, self.n_planned = plan, 0
        self.open: list[Group] = []
        self.waiting: deque[Trial] = deque()
        self.n_seeded = 0
        #: The number of the group that began an episode last.
        self.newest = 0
        #: By the identity of the policy.
        self.running: dict[int, tuple[ThetaBatch, Trial]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, running={id(own[0]): own for own in state["running"].values()})

    def _enqueue(self, group: Group) -> None:
        self.waiting.extend(Trial(group, place) for place in range(len(group.roles)) if place not in group.returns)

    def _plan_beyond(self, n_trials: int) -> None:
        while len(self.waiting) <= n_trials:
            self.open.append(self.plan(self.n_planned))
            self._enqueue(self.open[-1])
            self.n_planned += 1

    def next_seed(self, rng: np.random.Generator) -> int:
        """For the first waiting trial that has none."""
        self._plan_beyond(self.n_seeded)
        group, place, _ = self.waiting[self.n_seeded]
        group.seed = int(rng.integers(2**31)) if group.seed is None else group.seed
        self.waiting[self.n_seeded] = Trial(group, place, True)
        self.n_seeded += 1
        return group.seed

    def next_trial(self) -> Trial:
        self._plan_beyond(0)
        self.n_seeded = max(self.n_seeded - 1, 0)
        return self.waiting.popleft()

    def start(self, trial: Trial, policy: ThetaBatch) -> None:
        self.running[id(policy)], self.newest = (policy, trial), trial.group.number

    def trial_of(self, policy: ThetaBatch, ends: bool) -> Trial | None:
        """The trial that runs this very object. One that ``ends`` is forgotten."""
        found = self.running.pop(id(policy), None) if ends else self.running.get(id(policy))
        return found[1] if found else None

    def restart(self) -> None:
        """The running episodes are gone. A group that has begun goes on, so that short calls add up."""
        while self.open and not self.open[-1].returns:
            self.n_planned = self.open.pop().number
        self.waiting, self.n_seeded, self.running = deque(), 0, {}
        for group in self.open:
            group.seed = None
            self._enqueue(group)

    def export(self) -> np.ndarray:
        """A row for each trial of the open groups."""
        rows = [
            [group.number, group.noise, group.is_rung, role, place in group.returns, group.returns.get(place, 0)]
            for group in self.open
            for place, role in enumerate(group.roles)
        ]
        return np.array(rows, float)

    def restore(self, rows: np.ndarray, n_planned: int) -> None:
        groups: dict[int, Group] = {}
        for number, noise, is_rung, role, has_ended, total in rows.tolist():
            group = groups.setdefault(number, Group(int(number), [], noise, bool(is_rung)))
            if has_ended:
                group.returns[len(group.roles)] = total
            group.roles.append(Role(int(role)))
        self.open, self.n_planned = list(groups.values()), n_planned

"""What the unperturbed policies have earned, so that a call of ``learn`` can end on one that has proved itself."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.groups import Role, Trial

# The newest returns that speak for the model's policy, and the newest differences that measure luck.
_N_RECENT, _N_DIFFERENCES = 16, 64
# Three quarters of the differences between two Gaussian returns lie within so many deviations.
_QUARTILE = 1.63
# Beyond this many policies, the worse half of those that no longer run is forgotten.
_MOST_ENTRIES = 32
# Rounds of episodes for which an earlier call's returns count. The task may have changed between the calls.
_ROUNDS_KEPT = 4
# A greatest length at which so many episodes have ended is the task's own limit.
_AT_LIMIT = 3


@dataclass(eq=False)
class Entry:
    policy: ThetaBatch
    #: The number of episodes that had ended when its last one did.
    ended: int = 0
    returns: list[float] = field(default_factory=list)
    #: Of its running episodes: the return and the length so far.
    running: dict[Trial, tuple[float, int]] = field(default_factory=dict)


class Standings:
    """
    Among parallel environments, a policy's episodes end many updates after it was drawn, and where long episodes are
    good the good policies report last. The search may have left them by then, so their returns are kept.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.current: dict[Role, Entry] = {}
        self.of_trial: dict[Trial, Entry] = {}
        #: The returns of the model's policy since it last moved untried, and the trials that will add to them.
        self.recent: deque[float] = deque(maxlen=_N_RECENT)
        self.awaited: set[Trial] = set()
        self.differences: deque[float] = deque(maxlen=_N_DIFFERENCES)
        self.n_recent = self.n_entered = self.n_ended = self.call_began = 0
        #: The longest episode's length, ended or not, and how many have ended at it.
        self.longest = self.n_longest = 0
        self.mean_reward = 0.0

    def enter(self, trial: Trial, policy: ThetaBatch) -> None:
        if trial.role not in self.current:
            self.current[trial.role] = Entry(policy)
            self.entries.append(self.current[trial.role])
            self.n_entered += 1
        entry = self.of_trial[trial] = self.current[trial.role]
        entry.running[trial] = 0.0, 0
        if trial.role == Role.PUBLISHED:
            self.awaited.add(trial)

    def report(self, trial: Trial, total: float, length: int, done: bool) -> None:
        """An episode's return and length so far. NaN stands for one that is not seen whole."""
        if length > self.longest:
            self.longest, self.n_longest = length, 0
        self.n_ended += done
        self.n_longest += done and length == self.longest
        if (entry := self.of_trial.get(trial)) is None:
            return
        entry.running[trial] = total, length
        if done:
            del entry.running[trial], self.of_trial[trial]
            entry.ended = self.n_ended
            if not math.isnan(total):
                self.differences.extend(abs(total - last) for last in entry.returns[-1:])
                entry.returns.append(total)
                self.recent.extend([total] * (trial in self.awaited))
                self.n_recent += trial in self.awaited
                self.mean_reward += (total / length - self.mean_reward) / min(self.n_ended, _N_RECENT)
            self.awaited.discard(trial)

    def advance(self, is_tried: bool) -> None:
        """The centre and the model's policy change now; the latter only by duels if ``is_tried``."""
        self.current = {}
        if not is_tried:
            self.recent.clear()
            self.awaited, self.n_recent = set(), 0
        if len(self.entries) > _MOST_ENTRIES and len(self._ended()) > _MOST_ENTRIES:
            worse = set(self._ranked(self._ended())[: _MOST_ENTRIES // 2])
            self.entries = [entry for entry in self.entries if entry not in worse]

    def _ended(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.running]

    def _luck(self) -> float:
        """A return's standard deviation, by a quantile, which one unstable policy does not sway."""
        return float(np.quantile(self.differences, 0.75)) / _QUARTILE if self.differences else 0.0

    def _lower_bound(self, entry: Entry, luck: float) -> tuple[float, int]:
        """Of the expected return, and then the number of episodes, which breaks ties."""
        # A running episode is credited with no further gain, and charged the usual cost of its remaining steps.
        cost = min(self.mean_reward, 0)
        returns = entry.returns + [total + cost * (self.longest - length) for total, length in entry.running.values()]
        if not (n := len(returns)):
            return -math.inf, 0
        # The best of k equal policies leads by up to √(2 ln k) standard errors.
        error = math.sqrt((np.var(returns) + luck**2 / n) / n)
        return float(np.mean(returns)) - math.sqrt(2 * math.log(self.n_entered)) * error, n

    def _ranked(self, entries: list[Entry]) -> list[Entry]:
        luck = self._luck()
        return sorted(entries, key=lambda entry: self._lower_bound(entry, luck))

    def close_call(self, n_parallel: int) -> ThetaBatch | None:
        """The best policy, if the model's is untried or has done clearly worse."""
        oldest, self.call_began = min(self.call_began, self.n_ended - _ROUNDS_KEPT * n_parallel), self.n_ended
        self.entries = [entry for entry in self.entries if entry.running or entry.ended > oldest]
        if not (self.differences and self.entries):
            return None
        best, luck = self._ranked(self.entries)[-1], self._luck()
        claim = np.mean(self.recent) + luck / len(self.recent) ** 0.5 if self.recent else -math.inf
        # While episodes are still growing longer, a young policy whose episodes mostly run too may be better than all.
        is_open = self.n_longest < _AT_LIMIT and len(self.awaited) >= self.n_recent
        if is_open or self._lower_bound(best, luck)[0] <= claim:
            return None
        self.advance(is_tried=False)
        return best.policy

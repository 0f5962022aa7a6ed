"""The policy that a warm start began with, which the model's must beat."""

from typing import NamedTuple

import numpy as np

from sb3_pbvf.policies.network import ThetaBatch

# The comparisons that count: the newest, and no verdict rests on fewer than the first number.
_FEWEST_PAIRS, _MOST_PAIRS = 4, 128
# A lead of so many standard errors, over at least so many seeds, needs no further episodes.
_CLEAR_LEAD, _CLEAR_PAIRS = 2.5, 8


class Origin(NamedTuple):
    """
    A duel is one episode each, so a run of lucky wins can lead downhill. The mean over many seeds shows that.

    :param leads: Of the model's policy over this one, on shared seeds.
    """

    policy: ThetaBatch
    leads: tuple[float, ...] = ()

    def with_lead(self, lead: float) -> Origin:
        return self._replace(leads=(*self.leads, lead)[-_MOST_PAIRS:])

    @property
    def is_beaten(self) -> bool:
        n = len(self.leads)
        return n >= _CLEAR_PAIRS and bool(np.mean(self.leads) > _CLEAR_LEAD * np.std(self.leads, ddof=1) / n**0.5)

    @property
    def is_better(self) -> bool:
        return len(self.leads) >= _FEWEST_PAIRS and sum(self.leads) < 0

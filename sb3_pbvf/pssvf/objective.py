"""Decides whether ranks or raw returns are the better guide to the expected return."""

import numpy as np
import torch as th
from torch import nn

# The other guide takes over when its picks earn this many times as much, or chance alone would switch between two
# guides that are equally good.
_MARGIN = 2
# By how many standard errors: for raw returns, three rare outcomes; for ranks, more than a spell without any gives.
_STANDARD_ERRORS = 1.7, 3.0
# Fewer pairs do not tell their own spread.
_FEWEST_PAIRS = 30
# Per pair. Evidence lasts for about a thousand episodes.
_DECAY = 0.998


class ObjectiveTest(nn.Module):
    """
    Ranks ignore how bad a rare disaster is, and raw returns let one outlier drown all else. So both are fitted, and
    each picks the better of two new episodes before it has seen their returns. What the picks earn is the evidence.
    """

    is_raw: th.Tensor
    #: The discounted sum of the evidence for the guide that is not in use, that of its squares, and the pairs so far.
    sums: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("is_raw", th.tensor(False))
        self.register_buffer("sums", th.zeros(3, dtype=th.float64))

    def add(self, predictions: np.ndarray, returns: np.ndarray, groups: np.ndarray) -> None:
        """Of new episodes: what the ranks and the raw returns predicted (episodes, 2), their returns and groups."""
        first = np.arange(len(returns) % 2, len(returns), 2)
        first = first[(groups[first] == groups[first + 1]) & (returns[first] != returns[first + 1])]
        if not len(first):
            return
        earned = np.sign(predictions[first] - predictions[first + 1]) * (returns[first] - returns[first + 1])[:, None]
        used, (total, squares, n_pairs), decay = int(self.is_raw), self.sums.tolist(), _DECAY ** len(first)
        evidence = earned[:, 1 - used] - _MARGIN * earned[:, used]
        squares = squares * decay**2 + evidence @ evidence
        # A long spell of success earns no credit against what comes later.
        total = max(total * decay + evidence.sum(), -(squares**0.5))
        if n_pairs >= _FEWEST_PAIRS and total > _STANDARD_ERRORS[used] * squares**0.5:
            total = 0
            self.is_raw.logical_not_()
        self.sums.copy_(th.tensor([total, squares, n_pairs + len(first)], dtype=th.float64))

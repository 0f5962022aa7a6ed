"""Statistics of results. Nothing here draws or formats."""

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from rliable import library, metrics

from benchmarks.results import Series

_RESAMPLES = 2000


class Interval(NamedTuple):
    """An estimate, with its 95% bootstrap interval."""

    value: float
    low: float
    high: float


def finals(series: Series) -> np.ndarray:
    return np.array([run["returns"][-1] for run in series.runs])


def seconds(series: Series) -> float:
    return float(np.median([run["seconds"][-1] for run in series.runs]))


def mean_over_training(series: Series) -> float:
    """The area under the learning curve per step, median of the seeds."""
    return float(np.median([np.trapezoid(run["returns"], run["steps"]) / run["steps"][-1] for run in series.runs]))


def returns_after(series: Series, steps: float) -> np.ndarray:
    """Each run's last evaluation within ``steps``."""
    if steps >= series.steps:
        return finals(series)
    return np.array([run["returns"][bisect.bisect(run["steps"], steps) - 1] for run in series.runs])


def cost_to_reach(series: Series, level: float, unit: str) -> float:
    """The ``"steps"`` or ``"seconds"`` until an evaluation first reaches ``level``: the median, infinite if never."""
    costs = [
        next((cost for cost, value in zip(run[unit], run["returns"], strict=True) if value >= level), np.inf)
        for run in series.runs
    ]
    return float(np.median(costs))


def best_variants(on_env: list[Series]) -> dict[str, Series]:
    """For each peer, its variant of highest median final return; between equals, the one that learned sooner."""
    peers = [series for series in on_env if series.peer and series.runs]
    peers.sort(key=lambda series: (np.median(finals(series)), mean_over_training(series)))
    return {str(series.peer): series for series in peers}


def _bootstrap(scores: Any, statistic: Callable[..., float], resamples: int) -> Interval:
    # rliable draws from NumPy's global generator.
    state = np.random.get_state()
    np.random.seed(0)
    try:
        points, bounds = library.get_interval_estimates(
            {"": scores}, lambda *s: np.array([statistic(*s)]), reps=resamples
        )
    finally:
        np.random.set_state(state)
    return Interval(float(points[""][0]), *map(float, bounds[""][:, 0]))


def interquartile_mean(scores: np.ndarray) -> Interval:
    """Of scores (seeds, tasks), resampling the seeds within each task."""
    return _bootstrap(scores, metrics.aggregate_iqm, _RESAMPLES)


def probability_of_improvement(scores: np.ndarray, others: np.ndarray) -> Interval:
    """That a run of the first beats one of the second on the same task; a tie counts half. Both (seeds, tasks)."""
    return _bootstrap([scores, others], metrics.probability_of_improvement, _RESAMPLES // 4)


def score_matrix(columns: list[np.ndarray]) -> np.ndarray | None:
    """Returns (seeds, tasks); None if the tasks' numbers of runs differ, since no seed may be dropped."""
    return np.stack(columns, 1) if len({len(column) for column in columns}) == 1 else None


def score_range(on_env: list[Series]) -> tuple[float, float]:
    """What count as 0 and 1 on a task: the median return before training, and the best final return of any run."""
    runs = [run for series in on_env for run in series.runs]
    low = float(np.median([run["returns"][0] for run in runs]))
    high = max(run["returns"][-1] for run in runs)
    return low, high if high > low else low + 1

"""Statistics of results. Nothing here draws or formats. A failed run counts as the worst possible."""

import bisect
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import trim_mean

from benchmarks.index import Series

#: Scores are cut off here in aggregates, so that the runs that diverge on one task cannot outweigh all other tasks.
FLOOR = -1.0
_RESAMPLES = 2000


class Interval(NamedTuple):
    """An estimate, with its 95% bootstrap interval."""

    value: float
    low: float
    high: float


def returns_after(series: Series, steps: float) -> np.ndarray:
    """Each run's last evaluation within ``steps``."""
    places = [-1 if steps >= series.steps else bisect.bisect(run["steps"], steps) - 1 for run in series.runs]
    returns = [run["returns"][place] for run, place in zip(series.runs, places, strict=True)]
    return np.array(returns + [-np.inf] * len(series.failures))


def finals(series: Series) -> np.ndarray:
    return returns_after(series, series.steps)


def mean_over_training(series: Series) -> float:
    """The area under the learning curve per step, median of the seeds."""
    means = [np.trapezoid(run["returns"], run["steps"]) / run["steps"][-1] for run in series.runs]
    return float(np.median(means + [-np.inf] * len(series.failures)))


def cost_to_reach(series: Series, level: float, unit: str) -> float:
    """The ``"steps"`` or ``"seconds"`` until an evaluation first reaches ``level``: the median, infinite if never."""
    costs = [
        next((cost for cost, value in zip(run[unit], run["returns"], strict=True) if value >= level), np.inf)
        for run in series.runs
    ]
    return float(np.median(costs + [np.inf] * len(series.failures)))


def ends_below_start(series: Series) -> list[bool]:
    """For each run, whether it lost more than two standard errors of its evaluation."""
    lost = [run["returns"][0] - run["returns"][-1] > 2 * run["change_error"] for run in series.runs]
    return lost + [True] * len(series.failures)


def best(candidates: list[Series], steps: float) -> Series:
    """The one of highest median return within ``steps``; between equals, the one that learned sooner."""
    return max(candidates, key=lambda series: (np.median(returns_after(series, steps)), mean_over_training(series)))


def scores(returns: Any, task: dict[str, Any], floor: float = FLOOR) -> np.ndarray:
    """0 for the task's untrained return, and 1 for its reference. Both are fixed, so no run rescales another."""
    return np.maximum((np.asarray(returns) - task["untrained"]) / (task["reference"] - task["untrained"]), floor)


def falls(series: Series, task: dict[str, Any]) -> list[float]:
    """Each run's best score minus its final one."""
    curves = [scores(run["returns"], task) for run in series.runs]
    return [float(curve.max() - curve[-1]) for curve in curves] + [-FLOOR] * len(series.failures)


def _resampled(samples: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """For each task (1 + resamples, seeds): its runs as they are, and then drawn with replacement."""
    return [np.vstack([sample, rng.choice(sample, (_RESAMPLES, len(sample)))]) for sample in samples]


def _interval(estimates: np.ndarray) -> Interval:
    return Interval(float(estimates[0]), *map(float, np.percentile(estimates[1:], [2.5, 97.5])))


def interquartile_mean(by_task: list[np.ndarray]) -> Interval:
    """The mean of the middle half of all runs' scores. The bootstrap resamples the seeds within each task."""
    return _interval(trim_mean(np.hstack(_resampled(by_task, np.random.default_rng(0))), 0.25, axis=1))


def probability_of_improvement(by_task: list[np.ndarray], others: list[np.ndarray]) -> Interval:
    """That a run of the first beats one of the second on the same task. A tie counts half."""
    rng, chances = np.random.default_rng(0), []
    for own, other in zip(_resampled(by_task, rng), _resampled(others, rng), strict=True):
        own, other = own[:, :, None], other[:, None, :]
        chances.append(((own > other) + 0.5 * (own == other)).mean((1, 2)))
    return _interval(np.mean(chances, 0))

"""Picks a grid's best settings, from its runs on the tuning seeds."""

import math
from pathlib import Path

import numpy as np

from benchmarks.results import load_runs
from benchmarks.settings import Experiment, Settings


def merit(root: Path, folder: str, seeds: list[int]) -> tuple[float, float] | None:
    """
    The mean return over the last quarter of the budget, which is steadier than the final one; then, to break ties, over
    all of it. A failure is the worst, and None means that runs are missing.
    """
    runs, failures = load_runs(root, folder, seeds)
    if len(runs) + len(failures) < len(seeds):
        return None
    if failures:
        return -math.inf, -math.inf
    late = [np.mean(run["returns"], where=np.array(run["steps"]) >= 0.75 * run["steps"][-1]) for run in runs]
    return float(np.mean(late)), float(np.mean([np.mean(run["returns"]) for run in runs]))


def pick(root: Path, experiment: Experiment) -> Settings | None:
    """The settings for the reported seeds; None until the whole grid has run."""
    if not experiment.tuning_seeds:
        return experiment.candidates[0]
    merits = [merit(root, settings.folder, experiment.tuning_seeds) for settings in experiment.candidates]
    known = [own for own in merits if own is not None]
    return experiment.candidates[known.index(max(known))] if len(known) == len(merits) else None

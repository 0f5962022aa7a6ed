"""REINFORCE's baselines: their gradients' variance on the same batches, and their learning curves."""

from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.callbacks import ConvertCallback

from benchmarks.figures import save
from benchmarks.studies.common import per_seed, spread
from benchmarks.tables import table
from benchmarks.trial import evaluate
from sb3_pbvf import REINFORCE
from sb3_pbvf.reinforce.estimators import Trajectory

ENV, BASELINES, N_POINTS = "CartPole-v1", [None, "mean", "optimal", "value"], 10


class _Sampler(REINFORCE):
    """Keeps its batches, and learns nothing from them."""

    def batches(self, n: int) -> list[list[Trajectory]]:
        self.kept: list[list[Trajectory]] = []
        self.learn(10**9, ConvertCallback(lambda *_: len(self.kept) < n))
        return self.kept

    def train(self) -> None:
        self.kept.append(self._batch)
        self._batch, self._batch_policy = [], None


def _curve(baseline: str | None, steps: int, seed: int) -> list[float]:
    model, env = REINFORCE("MlpPolicy", ENV, baseline=baseline, seed=seed), gym.make(ENV)
    returns = [evaluate(model, env, seed, 5)]
    for _ in range(N_POINTS):
        returns.append(evaluate(model.learn(steps // N_POINTS, reset_num_timesteps=False), env, seed, 5))
    return returns


def _variances(steps: int, seed: int) -> np.ndarray:
    """(baselines, points): along one run, every baseline's estimate from the same batches of a policy held still."""
    learner, points = REINFORCE("MlpPolicy", ENV, baseline="value", seed=seed), []
    for _ in range(N_POINTS // 2):
        learner.learn(steps // N_POINTS, reset_num_timesteps=False)
        frozen: dict[str, Any] = {"initial_weights": learner.policy, "learning_rate": 0.0, "seed": seed}
        judges = [REINFORCE("MlpPolicy", ENV, baseline=baseline, **frozen) for baseline in BASELINES[:-1]] + [learner]
        batches = _Sampler("MlpPolicy", ENV, **frozen).batches(12)
        estimates = [[judge.gradient_estimates(batch).mean(0).numpy() for batch in batches] for judge in judges]
        points.append(np.var(estimates, 1, ddof=1).sum(1))
    return np.transpose(points)


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    steps, names = int(40_000 * scale), [str(baseline).lower() for baseline in BASELINES]
    curves = per_seed(executor, _curve, [(baseline, steps) for baseline in BASELINES], seeds)
    variances = np.array(per_seed(executor, _variances, [(steps,)], seeds)[steps,])
    figure, x, rows = Figure((9.5, 3.6), layout="constrained"), np.linspace(0, steps, N_POINTS + 1), []
    left, right = figure.subplots(1, 2)
    for k, (name, returns) in enumerate(zip(names, curves.values(), strict=True)):
        for axes, own_x, values in (left, x[1 : N_POINTS // 2 + 1], variances[:, k]), (right, x, returns):
            low, median, high = np.percentile(values, [25, 50, 75], 0)
            axes.plot(own_x, median, label=name)
            axes.fill_between(own_x, low, high, alpha=0.15)
        rows.append(
            [
                name,
                np.median(variances[:, k] / variances[:, 0]),
                np.median(np.mean(returns, 1)),
                *spread(np.array(returns)[:, -1]),
            ]
        )
    left.set(title="Variance of the gradient estimate", xlabel="Steps of training", yscale="log")
    right.set(title=f"Return on {ENV}", xlabel="Steps of training")
    right.legend(title="Baseline")
    save(figure, folder / "baselines.png")
    header = ["Baseline", "Variance, as a share of none's", "Mean return over training", "Final return", "Each seed"]
    return (
        "![Variance and learning curves](baselines.png)\n\n"
        "Medians and quartiles over seeds. Variance is summed over the parameters, and measured across the same 12 "
        "batches for every baseline, with the policy held still at points of one run.\n\n" + table(header, rows)
    )

"""How well ``estimate_value`` ranks policies that never ran."""

import copy
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr

import sb3_pbvf
from benchmarks.studies.common import discounted_value, per_seed, spread, starts, true_returns
from benchmarks.tables import table
from sb3_pbvf.envs import LQR
from sb3_pbvf.policies.network import ThetaBatch

EPISODIC = [("LQR", 20_000), ("Swimmer-v5", 200_000)]
STEPWISE = [("PAVF", "Pendulum-v1", 4000), ("PAVF", "Reacher-v5", 6000), ("PSVF", "CartPole-v1", 6000)]
STEPWISE += [("PAVF", "Hopper-v5", 12_000), ("PAVF", "HalfCheetah-v5", 12_000), ("PAVF", "Swimmer-v5", 6000)]
#: Points of a temporal-difference run, and the sizes of the perturbations that are drawn at each.
N_POINTS, SIZES = 6, (0.05, 0.1, 0.2, 0.4)
N_STARTS = 10


def _thetas(model: Any, held_out: list[ThetaBatch]) -> np.ndarray:
    return model.policy.network.rebase(ThetaBatch.join(held_out).to(model.device), *model.policy.current()[1:]).numpy()


def _run(task: str, steps: int, seed: int) -> float:
    envs = [LQR() if task == "LQR" else gym.make(task) for _ in range(2)]
    policy_kwargs = LQR.POLICY_KWARGS if task == "LQR" else None
    model, held_out = sb3_pbvf.PSSVF("LinearPolicy", envs[0], policy_kwargs=policy_kwargs, seed=seed), []
    for _ in range(20):
        model.learn(steps // 20, reset_num_timesteps=False)
        held_out += [model._perturber.draw(model.search.noise, mirrored=False)[0] for _ in range(5)]
    thetas = _thetas(model, held_out)
    return spearmanr(model.estimate_value(thetas), true_returns(model, thetas, envs[1])).statistic


def _run_stepwise(algorithm: str, task: str, steps: int, seed: int) -> np.ndarray:
    """The truth, the estimate and its deviation, (3, policies)."""
    model, held_out = getattr(sb3_pbvf, algorithm)("MlpPolicy", task, seed=seed), []
    for _ in range(N_POINTS):
        model.learn(steps // N_POINTS, reset_num_timesteps=False)
        held_out += [model._perturber.draw(size, mirrored=False)[0] for size in SIZES]
    thetas, policy, truths = _thetas(model, held_out), copy.deepcopy(model.policy), []
    for theta in thetas:
        policy.load_from_vector(theta)
        truths.append(discounted_value(policy, task, model.gamma, N_STARTS))
    return np.array([truths, *np.mean(model.estimate_value(thetas, starts(task, N_STARTS), return_std=True), 2)])


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    episodic = per_seed(executor, _run, [(task, int(steps * scale)) for task, steps in EPISODIC], seeds)
    cases, rows = [(name, task, max(int(steps * scale), 600)) for name, task, steps in STEPWISE], []
    for case, runs in per_seed(executor, _run_stepwise, cases, seeds).items():
        truths, values, stds = np.moveaxis(np.array(runs), 1, 0)
        errors = np.abs(values - truths)
        rows.append([*case, *spread([spearmanr(*pair).statistic for pair in zip(values, truths, strict=True)])])
        rows[-1] += [f"{np.mean(errors <= 2 * stds):.0%}", float(np.median(errors)), float(np.median(stds))]
    header = ["Task", "Steps", "Rank correlation", "Each seed"]
    return "\n\n".join(
        [
            "PSSVF with a linear policy: Spearman's correlation of `estimate_value` with one episode's return. The 100 "
            "policies are perturbations, drawn as in training but never run, from 20 even points of the run.",
            table(header, [[*case, *spread(own)] for case, own in episodic.items()]),
            f"The temporal-difference algorithms with defaults: the same for {N_POINTS * len(SIZES)} perturbations, of "
            f"sizes {SIZES[0]} to {SIZES[-1]}, from {N_POINTS} points. The truth is the discounted return without a "
            f"time limit, from {N_STARTS} starts that the critic is given too.",
            table(["Algorithm", *header, "Within two deviations", "Median error", "Median deviation"], rows),
        ]
    )

"""Whether PSSVF's ``return_std`` is honest about agents that are nothing like its own policies."""

from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr
from stable_baselines3 import PPO

from benchmarks.studies.common import per_seed, spread
from benchmarks.tables import table
from benchmarks.trial import evaluate
from sb3_pbvf import PSSVF

#: PSSVF's steps, and PPO's.
BUDGETS = {"Pendulum-v1": (100_000, 40_000), "CartPole-v1": (20_000, 10_000), "Reacher-v5": (50_000, 20_000)}
N_CHECKPOINTS, N_EPISODES = 10, 10
# Sized so that PPO gets from untrained to good within these budgets.
PPO_SETTINGS: dict[str, Any] = {"n_steps": 500, "batch_size": 100, "gamma": 0.9, "learning_rate": 1e-3}


def _run(env_id: str, steps: int, ppo_steps: int, seed: int) -> np.ndarray:
    """The truth, the estimate and its deviation, (3, checkpoints)."""
    judge, env, rows = PSSVF("MlpPolicy", env_id, seed=seed).learn(steps), gym.make(env_id), []
    agent = PPO("MlpPolicy", env_id, seed=seed, device="cpu", **PPO_SETTINGS)
    for _ in range(N_CHECKPOINTS):
        agent.learn(ppo_steps // N_CHECKPOINTS, reset_num_timesteps=False)
        rows.append([evaluate(agent, env, seed, N_EPISODES), *np.ravel(judge.estimate_value([agent], return_std=True))])
    return np.transpose(rows)


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    cases, rows = [(env_id, *(int(steps * scale) for steps in own)) for env_id, own in BUDGETS.items()], []
    for case, runs in per_seed(executor, _run, cases, seeds).items():
        truths, values, stds = np.moveaxis(np.array(runs), 1, 0)
        errors = np.abs(values - truths)
        rows.append([*case, f"{np.mean(errors <= 2 * stds):.0%}", float(np.median(errors)), float(np.median(stds))])
        rows[-1] += spread([spearmanr(*pair).statistic for pair in zip(values, truths, strict=True)])
    header = ["Task", "PSSVF's steps", "PPO's steps", "Within two deviations", "Median error", "Median deviation"]
    return (
        f"PSSVF with defaults judges {N_CHECKPOINTS} evenly spaced checkpoints of a PPO run, for each seed. The truth "
        f"is the mean return of {N_EPISODES} episodes. The rank correlation is Spearman's, within a run.\n\n"
        + table([*header, "Rank correlation", "Each seed"], rows)
    )

"""Judging a SAC run's checkpoints, and learning a policy, from its replay buffer alone."""

import copy
import time
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr
from stable_baselines3 import SAC

from benchmarks.evaluation import evaluate
from benchmarks.studies.common import discounted_value, per_seed, spread
from benchmarks.tables import table
from sb3_pbvf import PAVF

BUDGETS = {"Pendulum-v1": 5000, "Reacher-v5": 8000, "Hopper-v5": 20_000}
N_CHECKPOINTS, N_EPISODES = 10, 30
# Sized so that SAC gets far within these budgets.
_SAC: dict[str, Any] = {"learning_rate": 1e-3, "learning_starts": 200, "batch_size": 128}


def _run(env_id: str, steps: int, seed: int) -> list[float]:
    sac = SAC("MlpPolicy", env_id, policy_kwargs={"net_arch": [128, 128]}, seed=seed, device="cpu", **_SAC)
    checkpoints = []
    for _ in range(N_CHECKPOINTS):
        checkpoints.append(copy.deepcopy(sac.learn(steps // N_CHECKPOINTS, reset_num_timesteps=False).policy))
    start = time.process_time()
    model = PAVF("MlpPolicy", env_id, seed=seed).learn_offline(sac.replay_buffer)
    values, stds = model.estimate_value(checkpoints, return_std=True)
    seconds = time.process_time() - start
    truths = np.array([discounted_value(own, env_id, model.gamma, N_EPISODES) for own in checkpoints])
    assert sac.env is not None
    logged = np.mean(sac.env.env_method("get_episode_rewards")[0])
    covered = np.mean(np.abs(values - truths) <= 2 * stds)
    return [spearmanr(values, truths).statistic, covered, seconds, logged, evaluate(model, gym.make(env_id), seed, 10)]


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    cases, rows = [(env_id, int(steps * scale)) for env_id, steps in BUDGETS.items()], []
    for case, runs in per_seed(executor, _run, cases, seeds).items():
        ranks, covered, seconds, logged, learned = np.transpose(runs)
        rows.append(
            [*case, *spread(ranks), f"{covered.mean():.0%}", np.median(seconds), np.median(logged), *spread(learned)]
        )
    header = ["Task", "SAC's steps", "Rank correlation", "Each seed", "Within two deviations", "Seconds"]
    return (
        f"PAVF's `learn_offline` on SAC's replay buffer, then `estimate_value` on {N_CHECKPOINTS} evenly spaced "
        f"checkpoints. The truth is the discounted return without a time limit, from {N_EPISODES} starts. Seconds are "
        "the CPU time of both calls.\n\n"
        + table([*header, "The data's mean return", "Learned offline", "Each seed"], rows)
    )

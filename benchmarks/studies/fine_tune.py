"""Improving a trained PPO agent on objectives that only a whole episode shows."""

import io
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

from benchmarks.evaluation import actor, episode_returns
from benchmarks.studies.calibration import PPO_SETTINGS
from benchmarks.studies.common import per_seed, spread
from benchmarks.tables import table
from sb3_pbvf import PSSVF

TRAINING, TUNING, N_EPISODES = 40_000, 50_000, 100
# The pendulum is up within this angle's cosine, and must stay up from this step on.
_UP, _DEADLINE = 0.95, 60

#: Each is added to the last reward, given the episode's torques and the cosines of its angles.
OBJECTIVES = {
    "Smoothness": lambda torques, cosines: -10 * np.abs(np.diff(torques)).sum(),
    "Peak force": lambda torques, cosines: -100 * np.abs(torques).max(),
    "Deadline": lambda torques, cosines: 200 * (cosines[_DEADLINE:] > _UP).all(),
}


class Judged(gym.Wrapper):
    def __init__(self, objective: str) -> None:
        super().__init__(gym.make("Pendulum-v1"))
        self.objective = objective

    def reset(self, **kwargs: Any) -> Any:
        self.steps: list[tuple[float, float]] = []
        return super().reset(**kwargs)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = super().step(action)
        self.steps.append((action[0], obs[0]))
        bonus = OBJECTIVES[self.objective](*np.transpose(self.steps)) if truncated else 0
        return obs, float(reward) + bonus, terminated, truncated, info


def _run(training: int, tuning: int, seed: int) -> np.ndarray:
    """For each objective, the return before, with PSSVF, and with more of PPO."""
    trained = PPO("MlpPolicy", "Pendulum-v1", seed=seed, device="cpu", **PPO_SETTINGS).learn(training)
    trained.save(file := io.BytesIO())
    rows = []
    for name in OBJECTIVES:
        envs = [Judged(name) for _ in range(N_EPISODES)]
        ours, theirs = PSSVF.from_model(trained, Judged(name), seed=seed), PPO.load(file, Judged(name), device="cpu")
        models = trained, ours.learn(tuning), theirs.learn(tuning)
        rows.append([episode_returns(actor(model), envs, seed, N_EPISODES).mean() for model in models])
    return np.array(rows)


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    case = int(TRAINING * scale), int(TUNING * scale)
    runs = np.array(per_seed(executor, _run, [case], seeds)[case])
    rows = [
        [name, *spread(before), *spread(ours - before), *spread(theirs - before)]
        for name, (before, ours, theirs) in zip(OBJECTIVES, runs.transpose(1, 2, 0), strict=True)
    ]
    header = ["Objective", "Before", "Each seed", "PSSVF's gain", "Each seed", "PPO's gain", "Each seed"]
    return (
        f"PPO trains on Pendulum-v1 for {case[0]:,} steps. The last reward of each episode then gets one more term: "
        "−10 times the torque's total variation, −100 times its peak, or 200 for being upright from step 60 on. "
        f"`PSSVF.from_model` and PPO itself each go on for {case[1]:,} steps. Returns are means of the same "
        f"{N_EPISODES} episodes.\n\n" + table(header, rows)
    )

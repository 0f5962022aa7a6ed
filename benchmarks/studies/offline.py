"""Learning from the returns of random policies alone."""

from concurrent.futures import Executor
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.studies.common import per_seed, spread
from benchmarks.tables import table
from benchmarks.trial import evaluate
from sb3_pbvf import PSSVF


def _run(env_id: str, steps: int, ceiling: float, seed: int) -> tuple[int, float, float]:
    recorder = PSSVF(
        "LinearPolicy",
        env_id,
        learning_rate=0,
        delta_std=1,
        mirrored=False,
        bias_warmup=0,
        episodes_per_start=1,
        buffer_size=10_000,
        seed=seed,
    )
    data = recorder.learn(steps).recorded_episodes()
    data = {name: values[data["returns"] < ceiling] for name, values in data.items()}
    model = PSSVF("LinearPolicy", env_id, seed=seed).learn_offline(data)
    return len(data["returns"]), data["returns"].max(), evaluate(model, gym.make(env_id), seed, 10)


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    cases, rows = [("CartPole-v1", int(30_000 * scale), 100), ("Swimmer-v5", int(200_000 * scale), np.inf)], []
    for (env_id, _, _), runs in per_seed(executor, _run, cases, seeds).items():
        sizes, best, learned = np.transpose(runs)
        rows.append(
            [env_id, np.median(sizes), *spread(best), *spread(learned), f"{np.sum(learned > best)} of {len(runs)}"]
        )
    header = ["Environment", "Policies", "Best in the data", "Each seed", "Learned offline", "Each seed", "Better"]
    return (
        "PSSVF's `learn_offline` on random linear policies that ran one episode each. On CartPole, only those with a "
        "return under 100 are kept. The learned policy's return is the mean of 10 episodes.\n\n" + table(header, rows)
    )

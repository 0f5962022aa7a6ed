"""The paper's second demonstration: linear policies learned through critics frozen at several points of training."""

import io
from concurrent.futures import Executor
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from benchmarks.figures import save
from benchmarks.studies.common import per_seed, spread
from benchmarks.tables import table
from benchmarks.trial import evaluate
from sb3_pbvf import PSSVF

BUDGETS, N_POINTS = {"CartPole-v1": (20_000, 10), "Swimmer-v5": (200_000, 2)}, 4


def _run(env_id: str, policy: str, steps: int, seed: int) -> np.ndarray:
    """The returns (points, teacher and student). Each student learns from a checkpoint, with no environment."""
    teacher, env, points = PSSVF(policy, env_id, seed=seed), gym.make(env_id), []
    for _ in range(N_POINTS):
        teacher.learn(steps // N_POINTS, reset_num_timesteps=False).save(file := io.BytesIO())
        student = PSSVF.load(file).zero_shot({"net_arch": []}, seed=seed + 1000)
        points.append([evaluate(model, env, seed, BUDGETS[env_id][1]) for model in (teacher, student)])
    return np.array(points)


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    policies = "LinearPolicy", "MlpPolicy"
    cases = [
        (env_id, policy, max(int(steps * scale), 8000)) for env_id, (steps, _) in BUDGETS.items() for policy in policies
    ]
    figure, rows = Figure((9.5, 3.6), layout="constrained"), []
    panels = dict(zip(policies, figure.subplots(1, 2, sharey=True), strict=True))
    for (env_id, policy, steps), runs in per_seed(executor, _run, cases, seeds).items():
        teachers, students = np.moveaxis(np.array(runs), 2, 0)
        rows.append([env_id, policy, steps, *spread(teachers[:, -1]), *spread(students[:, -1])])
        rows[-1].append(f"{np.median(students[:, -1] / teachers[:, -1]):.0%}")
        if env_id == "Swimmer-v5":
            axes, x = panels[policy], np.arange(1, N_POINTS + 1) * steps // N_POINTS
            for returns, colour, label in (teachers, "C0", "Trained policy"), (students, "C1", "Linear student"):
                axes.plot(x, returns.T, ".", color=colour, alpha=0.5)
                axes.plot(x, np.median(returns, 0), color=colour, label=label)
            axes.set(title=f"{env_id}, critic of {policy}", xlabel="Steps before the critic was frozen", xticks=x)
    panels[policies[0]].set_ylabel("Return")
    panels[policies[0]].legend()
    save(figure, folder / "zero-shot.png")
    header = [
        "Environment",
        "Teacher",
        "Steps",
        "Teacher's return",
        "Each seed",
        "Student's return",
        "Each seed",
        "Share",
    ]
    return (
        "![Teachers and students](zero-shot.png)\n\nPSSVF with defaults; every student is linear. Lines and figures "
        "are medians, dots are seeds, and the share is the median of each student's return over its teacher's.\n\n"
        + table(header, rows)
    )

"""How well ``estimate_value`` ranks 100 policies that never ran."""

from concurrent.futures import Executor
from pathlib import Path

import gymnasium as gym
from scipy.stats import spearmanr

import sb3_pbvf
from benchmarks.studies.common import per_seed, spread, true_returns
from benchmarks.tables import table
from sb3_pbvf.envs import LQR
from sb3_pbvf.policies.network import ThetaBatch

CASES = [("PSSVF", "LQR", 20_000), ("PSSVF", "Swimmer-v5", 200_000)]
CASES += [(name, "LQR", 5000) for name in ("PSVF", "PAVF", "StochasticPAVF")]
CASES += [("PAVF", "Swimmer-v5", 6000)]


def _run(algorithm: str, task: str, steps: int, seed: int) -> float:
    envs = [LQR() if task == "LQR" else gym.make(task) for _ in range(2)]
    policy_kwargs = LQR.POLICY_KWARGS if task == "LQR" else None
    model = getattr(sb3_pbvf, algorithm)("LinearPolicy", envs[0], policy_kwargs=policy_kwargs, seed=seed)
    network, held_out = model.policy.network, []
    for _ in range(20):
        model.learn(steps // 20, reset_num_timesteps=False)
        noise = model.search.noise if algorithm == "PSSVF" else model.delta_std
        held_out += [model._perturber.draw(noise, mirrored=False)[0] for _ in range(5)]
    thetas = network.rebase(ThetaBatch.join(held_out).to(model.device), *model.policy.current()[1:]).numpy()
    return spearmanr(model.estimate_value(thetas), true_returns(model, thetas, envs[1])).statistic


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    found = per_seed(executor, _run, [(name, task, int(steps * scale)) for name, task, steps in CASES], seeds)
    return (
        "Spearman's correlation of `estimate_value` with one episode's undiscounted return, after training a linear "
        "policy with defaults. The 100 policies are fresh perturbations, drawn as in training but never run, "
        "from 20 even points of the run.\n\n"
        + table(
            ["Algorithm", "Task", "Steps", "Median", "Each seed"],
            [[*case, *spread(own)] for case, own in found.items()],
        )
    )

"""Tuning a PID controller on ``Oven``, with no scales given."""

from concurrent.futures import Executor
from pathlib import Path

from benchmarks.evaluation import actor, episode_returns
from benchmarks.studies.common import per_seed, spread
from benchmarks.tables import table
from examples.tune_controller import PID
from sb3_pbvf import PSSVF
from sb3_pbvf.envs import Oven

STARTS, STEPS, N_EPISODES = [(50, 0.2, 0), (400, 5, 0.1), (0, 0, 0)], 10_000, 1000


def _return(model: PSSVF) -> float:
    return float(episode_returns(actor(model), [Oven() for _ in range(N_EPISODES)], 0, N_EPISODES).mean())


def _run(kp: float, ki: float, kd: float, steps: int, seed: int) -> float:
    return _return(PSSVF(PID(kp, ki, kd), Oven(), seed=seed).learn(steps))


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    found = per_seed(executor, _run, [(*gains, int(STEPS * scale)) for gains in STARTS], seeds)
    rows = [[*case, _return(PSSVF(PID(*case[:3]), Oven())), *spread(own)] for case, own in found.items()]
    return (
        "PSSVF with defaults on the module of `examples/tune_controller.py`, without its bounds. Returns are means of "
        f"the same {N_EPISODES:,} episodes, and the best linear policy expects −2.22.\n\n"
        + table(["First kp", "First ki", "First kd", "Steps", "Before", "After", "Each seed"], rows)
    )

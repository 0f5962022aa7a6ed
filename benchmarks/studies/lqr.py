"""The paper's first demonstration: PSSVF's critic of a two-parameter policy, against the exact landscape."""

from concurrent.futures import Executor
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.figures import save
from benchmarks.tables import table
from sb3_pbvf import PSSVF
from sb3_pbvf.envs import LQR
from sb3_pbvf.plots import PathRecorder, plot_landscape


def main(executor: Executor, seeds: range, scale: float, folder: Path) -> str:
    model = PSSVF("LinearPolicy", LQR(), delta_std=0.7, bias_warmup=0, policy_kwargs=LQR.POLICY_KWARGS, seed=seeds[0])
    model.policy.load_from_vector([0.6, -1.2])
    figure, path, rows = Figure((10, 8), layout="constrained"), PathRecorder(), []
    for part, steps in zip(
        figure.subfigures(2, squeeze=False)[:, 0], (int(2000 * scale), int(20_000 * scale)), strict=True
    ):
        model.learn(steps - model.num_timesteps, path, reset_num_timesteps=False)
        plot_landscape(model, LQR.returns, path, 60, ((-2.5, 1.5), (-2.0, 1.5)), part)
        part.suptitle(f"After {steps // LQR.HORIZON} episodes")
        theta = model.policy.parameters_to_vector()
        rows.append([steps // LQR.HORIZON, *theta.tolist(), float(LQR.returns(theta)), model.estimate_value(theta)[0]])
    save(figure, folder / "lqr.png")
    return (
        "![The exact and estimated return](lqr.png)\n\nOne run, from w = 0.6, b = −1.2, with `delta_std=0.7` "
        "and `bias_warmup=0`. The optimum is w = −0.618, b = 0, with a return of −1.618.\n\n"
        + table(["Episodes", "w (θ₁)", "b (θ₂)", "Return", "Critic's estimate"], rows)
    )

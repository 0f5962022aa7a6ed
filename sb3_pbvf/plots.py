"""Pictures of a critic. They need the ``plots`` extra, and each returns a Matplotlib figure."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure, FigureBase
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pbvf.checks import check_count
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch


class PathRecorder(BaseCallback):
    """Records the policy before each rollout and at the end, for ``plot_landscape``."""

    def __init__(self) -> None:
        super().__init__()
        self.policies: list[ThetaBatch] = []

    def _on_rollout_start(self) -> None:
        self.policies.append(self.model.policy.snapshot())  # type: ignore[operator]

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def _thetas(model: Any, policies: list[ThetaBatch]) -> np.ndarray:
    """As they would be under the model's present observation statistics."""
    return to_numpy(
        model.policy.network.rebase(ThetaBatch.join(policies).to(model.device), *model.policy.current()[1:])
    )


def plot_landscape(
    model: Any,
    true_returns: Callable[[np.ndarray], np.ndarray] | None = None,
    path: PathRecorder | None = None,
    resolution: int = 25,
    limits: tuple[tuple[float, float], tuple[float, float]] | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """
    The critic's estimate over a plane of parameter space, with the policies that ran.

    The plane is theta itself if it has two parameters. Otherwise it passes through the current policy, along the two
    directions in which the policies that ran vary most.

    :param true_returns: Gives the returns of thetas (policies, parameters), to draw beside the estimate.
    :param limits: The ranges of the two axes; by default they cover the policies that ran.
    """
    check_count("resolution", resolution, 2)
    theta = model.policy.parameters_to_vector()
    model.estimate_value(theta)  # Refuses an untrained critic, before there is anything to project.
    ran = _thetas(model, model.stored_policies()[-2000:])
    if len(theta) == 2:
        origin, axes_of_plane, labels = np.zeros(2), np.eye(2), ["θ₁", "θ₂"]
    else:
        origin, axes_of_plane = theta, np.linalg.svd(ran - theta, full_matrices=False)[2][:2]
        labels = ["First principal direction", "Second principal direction"]
    points, here = (ran - origin) @ axes_of_plane.T, (theta - origin) @ axes_of_plane.T
    low, high = np.percentile(points, [1, 99], 0)
    low, high = np.minimum(low, here), np.maximum(high, here)
    ends = np.array(limits) if limits else np.stack([low, high], 1) + np.outer(high - low + 1e-3, [-0.1, 0.1])
    x, y = np.meshgrid(*(np.linspace(first, last, resolution) for first, last in ends))
    grid = origin + np.stack([x.ravel(), y.ravel()], 1) @ axes_of_plane
    panels = {"True return": np.asarray(true_returns(grid))} if true_returns else {}
    panels["Critic's estimate"] = model.estimate_value(grid)
    # Quantile levels, because returns often span orders of magnitude.
    levels = np.unique(np.quantile(next(iter(panels.values())), np.linspace(0, 1, 21)))
    levels = levels if len(levels) > 1 else levels + np.array([-1, 1])
    figure = figure or Figure((4.6 * len(panels) + 1, 4), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for axes, (title, values) in zip(row, panels.items(), strict=True):
        norm = BoundaryNorm(levels, 256, extend="both")
        filled = axes.contourf(x, y, values.reshape(x.shape), levels, norm=norm, extend="both")
        axes.plot(*points.T, ".", color="white", markersize=3, alpha=0.7, label="Policies that ran")
        if path is not None and path.policies:
            axes.plot(*((_thetas(model, path.policies) - origin) @ axes_of_plane.T).T, "r-", label="Path")
        axes.plot(*here, "r*", markersize=12, markeredgecolor="black", label="Current policy")
        axes.set(title=title, xlabel=labels[0], xlim=ends[0], ylim=ends[1])
    row[0].set_ylabel(labels[1])
    row[0].legend(loc="lower left", fontsize="small", facecolor="0.7")
    figure.colorbar(filled, ax=row, label="Return", format="%.3g")
    return figure


def plot_predictions(model: Any, policies: Any, returns: Any, figure: FigureBase | None = None) -> Any:
    """``estimate_value(policies)`` against their real returns."""
    predicted, returns = model.estimate_value(policies), np.asarray(returns)
    if returns.shape != predicted.shape:
        raise ValueError(f"`returns` must hold one number for each of the {len(predicted)} policies")
    figure = figure or Figure((4.5, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(returns, predicted, ".")
    axes.axline((returns[0], returns[0]), slope=1, color="0.5", linewidth=1)
    axes.set(xlabel="Real return", ylabel="Predicted return")
    return figure


def plot_probing_states(model: Any, figure: FigureBase | None = None) -> Any:
    """The states in which the critic tries a policy, standardised, above what the current policy does in each."""
    encoding = model.critic.encoding
    if encoding is None or not encoding.n_probes or not encoding.chosen:
        raise ValueError(
            'The critic has no probing states: train with encoding="probing", and PSVF or a PAVF with '
            'critic_type="neural"'
        )
    _, mean, scale = model.policy.snapshot()
    states = (to_numpy(encoding.probes) - mean) * scale
    behaviour = to_numpy(model.policy.network.behaviour(model.policy.current(), encoding.probes))[0]
    order = np.argsort(behaviour[:, 0])
    figure = figure or Figure((8, 4.5), layout="constrained")
    panels = {"Observation component": states, "Action feature": behaviour}
    for axes, (label, values) in zip(figure.subplots(2, sharex=True), panels.items(), strict=True):
        extent = np.abs(values).max() or 1
        image = axes.imshow(values[order].T, aspect="auto", cmap="RdBu_r", vmin=-extent, vmax=extent)
        figure.colorbar(image, ax=axes)
        axes.set_ylabel(label)
        axes.locator_params(integer=True, min_n_ticks=1)
    axes.set_xlabel("Probing state, in order of the first action feature")
    return figure

"""Draw the README's figure from the stored results of the suite ``breadth``: ``python -m docs.tools.headline``."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks import standings, stats
from benchmarks.index import Series, load_suite
from benchmarks.standings import Entrant

ROOT = Path(__file__).parents[2]
_SHARES = np.linspace(0, 1, 11)
_TITLES = "{} tasks on which our defaults were chosen", "{} other tasks"
#: The label and the style of each line, by the name of its algorithm in the results.
_LINES: dict[str, tuple[str, dict[str, Any]]] = {
    "pssvf": ("This package (PSSVF), neural network", {"color": "#1f4fb4", "linewidth": 2.5}),
    "pssvf-linear": ("This package (PSSVF), linear policy", {"color": "#3fa7e0", "linewidth": 2.5}),
    "CMA-ES": ("CMA-ES, tuned for each task", {"color": "#d9730d", "linestyle": "--"}),
    "ARS": ("ARS, tuned for each task", {"color": "#666666", "linestyle": ":"}),
}


def curve(entrant: Entrant, tasks: dict[str, dict[str, Any]]) -> np.ndarray:
    """The interquartile mean of the scores and its interval, (3, shares), as each task's budget is spent."""
    chosen = {env: entrant.on(env) for env in entrant.envs}
    points = []
    for share in _SHARES:
        returns = {env: stats.returns_after(own, round(share * own.steps)) for env, own in chosen.items()}
        points.append(stats.interquartile_mean([stats.scores(own, tasks[env]) for env, own in returns.items()]))
    return np.transpose(points)


def draw_panel(axes: Axes, loaded: list[Series], tasks: dict[str, dict[str, Any]]) -> None:
    entrants = {entrant.name: entrant for entrant in standings.entrants(loaded)}
    for name, (label, style) in _LINES.items():
        if not entrants[name].complete:
            raise SystemExit(f"{name} has only {entrants[name].progress}: run `python -m benchmarks run breadth`")
        mean, low, high = curve(entrants[name], tasks)
        axes.plot(_SHARES, mean, label=label, **style)
        axes.fill_between(_SHARES, low, high, color=style["color"], alpha=0.12, linewidth=0)
    axes.set(xlim=(0, 1), ylim=(-0.03, 1.03), xlabel="Share of the training steps")
    axes.set_yticks([0, 0.5, 1], ["Untrained: 0", "0.5", "Best known: 1"])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def main() -> None:
    results = load_suite(ROOT / "benchmarks/results", "breadth")
    figure = Figure((9, 3.3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, title, loaded in zip(panels, _TITLES, standings.parts(results).values(), strict=True):
        draw_panel(axes, loaded, results.tasks)
        axes.set_title(title.format(len({series.env for series in loaded})), fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path := ROOT / "docs/assets/headline.png", dpi=130)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()

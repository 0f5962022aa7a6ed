"""The report's figures."""

import math
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.results import Series
from benchmarks.stats import Interval


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    print(f"Wrote {path}")


def learning_curves(by_env: dict[str, list[Series]], unit: str, path: Path) -> None:
    """The median over seeds, and the band between the quartiles, against ``"steps"`` or ``"seconds"``."""
    by_env = {env: ran for env, on_env in by_env.items() if (ran := [series for series in on_env if series.runs])}
    names = list(dict.fromkeys(series.algorithm for on_env in by_env.values() for series in on_env))
    palette = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
    n_columns = min(len(by_env), 3 if len(by_env) < 10 else 4)
    n_rows = math.ceil(len(by_env) / n_columns)
    figure, lines = Figure((4.2 * n_columns + 1.8, 3.2 * n_rows), layout="constrained"), {}
    for place, (env, on_env) in enumerate(by_env.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, place)
        for series in on_env:
            # Training has taken no time at the first evaluation, which a log axis cannot show.
            shown = slice(unit == "seconds", None)
            x = np.median([run[unit] for run in series.runs], 0)[shown]
            low, median, high = np.percentile([run["returns"][shown] for run in series.runs], [25, 50, 75], 0)
            colour = palette[names.index(series.algorithm) % len(palette)]
            (lines[series.algorithm],) = axes.plot(x, median, "--" if series.peer else "-", color=colour)
            axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
        axes.set_title(env, parse_math=False)
        axes.set(xlabel="Environment steps" if unit == "steps" else "Seconds of training", ylabel="Return")
        if unit == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        else:
            axes.set_xscale("log")
        axes.grid(alpha=0.3)
    figure.legend(lines.values(), lines.keys(), loc="outside right upper", frameon=False)
    save(figure, path)


def intervals(panels: dict[str, dict[str, Interval]], path: Path) -> None:
    """A panel for each statistic, with a row for each algorithm or pair."""
    figure = Figure((5.5 * len(panels), 1.2 + 0.28 * max(map(len, panels.values()))), layout="constrained")
    for place, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place)
        values, lows, highs = np.array(list(rows.values())).T
        axes.hlines(list(rows), lows, highs, linewidth=7, alpha=0.4)
        axes.plot(values, list(rows), "k|")
        axes.set(title=title, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.3)
    save(figure, path)

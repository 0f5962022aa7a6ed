"""The report's figures."""

import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from benchmarks.index import Series
from benchmarks.stats import Interval


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    print(f"Wrote {path}")


def _plain(text: str) -> str:
    """Matplotlib reads what stands between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def learning_curves(
    by_env: dict[str, dict[str, Series]], tasks: dict[str, dict[str, Any]], unit: str, path: Path
) -> None:
    """The median over seeds, and the band between the quartiles, against ``"steps"`` or ``"seconds"``."""
    names = list(dict.fromkeys(name for on_env in by_env.values() for name in on_env))
    palette = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
    n_columns = min(len(by_env), 3 if len(by_env) < 10 else 4)
    n_rows = math.ceil(len(by_env) / n_columns)
    height = max(2.6 * n_rows + 0.4, 0.24 * len(names))
    figure, lines = Figure((3.6 * n_columns + 2, height), layout="constrained"), {}
    for place, (env, on_env) in enumerate(by_env.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, place)
        for name, series in on_env.items():
            # Training has taken no time at the first evaluation, which a log axis cannot show.
            shown = slice(unit == "seconds", min(len(run[unit]) for run in series.runs))
            x = np.median([run[unit][shown] for run in series.runs], 0)
            low, median, high = np.percentile([run["returns"][shown] for run in series.runs], [25, 50, 75], 0)
            colour = palette[names.index(name) % len(palette)]
            (lines[name],) = axes.plot(x, median, "--" if series.peer else "-", color=colour)
            axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
        if "reference" in (task := tasks.get(env, {})):
            span, (bottom, top) = task["reference"] - task["untrained"], axes.get_ylim()
            if bottom < task["untrained"] - span < top:
                axes.set_ylim(task["untrained"] - span, axes.dataLim.y1 + 0.1 * span)
        axes.set(title=_plain(env), ylabel="Return" if (place - 1) % n_columns == 0 else None)
        if unit == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        else:
            axes.set_xscale("log")
            shortest, longest = axes.get_xlim()
            axes.xaxis.set_major_locator(LogLocator(subs=(1,) if longest > 50 * shortest else (1, 2, 5)))
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.grid(alpha=0.3)
    figure.supxlabel("Environment steps" if unit == "steps" else "Seconds of training", fontsize="medium")
    figure.legend(lines.values(), map(_plain, lines), loc="outside right upper", frameon=False)
    save(figure, path)


def intervals(panels: dict[str, dict[str, Interval]], path: Path) -> None:
    """A panel for each part of a suite, with a row for each algorithm."""
    figure = Figure((6 * len(panels), 1.3 + 0.28 * max(map(len, panels.values()))), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False, sharex=True)[0]
    for axes, (title, rows) in zip(row, panels.items(), strict=True):
        values, lows, highs = np.array(list(rows.values())).T
        for level in 0, 1:
            axes.axvline(level, color="0.6", linewidth=1)
        axes.hlines(list(map(_plain, rows)), lows, highs, linewidth=9, alpha=0.5)
        axes.plot(values, list(map(_plain, rows)), "k|", markersize=11)
        axes.set(title=title, ylim=(len(rows) - 0.5, -0.5), xlabel="IQM of final score (0: untrained, 1: reference)")
        axes.grid(axis="x", alpha=0.3)
    save(figure, path)

"""A suite's raw results as one Markdown page with its figures."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import figures, stats
from benchmarks.results import Series, load_suite
from benchmarks.stats import Interval
from benchmarks.suite import CATALOGUE
from benchmarks.tables import escape, number, table

_METHOD = """Returns are of the unperturbed, deterministic policy on a separate seeded environment, in its own reward.
Evaluation counts in neither steps nor seconds. Figures are medians over seeds, and ranges are 95% bootstrap intervals.
"To reach" is the first evaluation at or above the peer's median final return.
Of a peer's variants, the better stands."""


def _interval(interval: Interval) -> str:
    return f"{number(interval.value)} ({number(interval.low)} to {number(interval.high)})"


def _costs(series: Series, peer: Series) -> list[float]:
    """The steps and the seconds until ``series`` first reaches the peer's final return."""
    return [stats.cost_to_reach(series, float(np.median(stats.finals(peer))), unit) for unit in ("steps", "seconds")]


def _overview(by_env: dict[str, list[Series]]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for env, on_env in by_env.items():
        for series in on_env:
            if series.runs:
                final, mean = float(np.median(stats.finals(series))), stats.mean_over_training(series)
                cells.setdefault(series.algorithm, {})[env] = f"{number(final)} ({number(mean)})"
    return table(["Algorithm", *by_env], [[name, *(own.get(env, "") for env in by_env)] for name, own in cells.items()])


def _contests(by_env: dict[str, list[Series]]) -> dict[str, list[Series]]:
    """For each peer and task: those of ours that are held against it, and then the peer."""
    contests = {}
    for name in "ARS", "DDPG":
        for env, on_env in by_env.items():
            ours = [own for own in on_env if own.runs and CATALOGUE.get(own.algorithm, {}).get("against") == name]
            if ours and (peer := stats.best_variants(on_env).get(name)):
                contests[f"{env}, {name}"] = [*ours, replace(peer, algorithm=name)]
    return contests


def _contest_table(contests: dict[str, list[Series]]) -> str:
    header = ["Task and peer", "Peer's budget", "Its final return", "Algorithm", "Return at half that budget"]
    header += ["Steps to reach", "The peer's own", "Seconds to reach", "The peer's own", "The peer's whole run"]
    rows: list[list[object]] = []
    for title, (*ours, peer) in contests.items():
        for series in ours:
            (steps, seconds), (peer_steps, peer_seconds) = _costs(series, peer), _costs(peer, peer)
            half = np.median(stats.returns_after(series, peer.steps / 2))
            rows.append([title, peer.steps, np.median(stats.finals(peer)), series.algorithm, half])
            rows[-1] += [steps, peer_steps, seconds, peer_seconds, stats.seconds(peer)]
    return table(header, rows)


def _preset_rows(by_env: dict[str, list[Series]]) -> list[list[object]]:
    rows: list[list[object]] = []
    for env, on_env in by_env.items():
        ran = {series.algorithm: series for series in on_env if series.runs}
        for preset in ran.values():
            if own := ran.get(CATALOGUE.get(preset.algorithm, {}).get("preset_of", "")):
                steps = min(preset.steps, own.steps)
                rows.append([env, steps])
                for series in preset, own:
                    rows[-1] += [series.algorithm, np.median(stats.returns_after(series, steps))]
    return rows


def _task_table(on_env: list[Series]) -> str:
    peers = {name: series for name, series in stats.best_variants(on_env).items() if name != "PPO"}
    header = ["Algorithm", "Steps", "Runs", "Final return", "Each seed", "IQM", "Mean over training", "Seconds"]
    header += [f"{unit} to reach {series.algorithm}" for series in peers.values() for unit in ("Steps", "Seconds")]
    rows: list[list[object]] = []
    for series in on_env:
        if not series.seeds:
            rows.append([series.algorithm, "does not apply"])
            continue
        runs = f"{len(series.runs)} of {len(series.seeds)}" + f", {len(series.failures)} failed" * bool(series.failures)
        rows.append([series.algorithm, series.steps, runs])
        if series.runs:
            finals = stats.finals(series)
            iqm = _interval(stats.interquartile_mean(finals[:, None]))
            rows[-1] += [np.median(finals), "; ".join(map(number, finals)), iqm, stats.mean_over_training(series)]
            rows[-1].append(stats.seconds(series))
            for peer in peers.values():
                rows[-1] += _costs(series, peer)
    return table(header, rows)


def _aggregates(by_env: dict[str, list[Series]]) -> dict[str, dict[str, Interval]]:
    """Across the tasks on which each algorithm ran."""
    ours: dict[str, dict[str, Series]] = {}
    peers: dict[str, dict[str, Series]] = {}
    for env, on_env in by_env.items():
        for series in on_env:
            if series.runs and not series.peer:
                ours.setdefault(series.algorithm, {})[env] = series
        for name, series in stats.best_variants(on_env).items():
            peers.setdefault(name, {})[env] = series
    means, chances = {}, {}
    for name, tasks in (ours | peers).items():
        if (scores := stats.score_matrix([stats.finals(series) for series in tasks.values()])) is not None:
            low, high = np.array([stats.score_range(by_env[env]) for env in tasks]).T
            means[f"{name} ({len(tasks)})"] = stats.interquartile_mean((scores - low) / (high - low))
    for name, tasks in ours.items():
        for peer, peer_tasks in peers.items():
            shared = {env: min(tasks[env].steps, peer_tasks[env].steps) for env in tasks if env in peer_tasks}
            scores, others = (
                stats.score_matrix([stats.returns_after(side[env], steps) for env, steps in shared.items()])
                for side in (tasks, peer_tasks)
            )
            if scores is not None and others is not None:
                chances[f"{name} over {peer} ({len(shared)})"] = stats.probability_of_improvement(scores, others)
    panels = {"IQM of normalised final return": means, "Probability of improvement": chances}
    return {title: rows for title, rows in panels.items() if rows}


def write_report(root: Path, suite: str) -> Path:
    loaded, folder = load_suite(root, suite), root / suite
    by_env: dict[str, list[Series]] = {}
    for series in loaded:
        by_env.setdefault(series.env, []).append(series)
    runs = [run for series in loaded for run in series.runs]
    parts = [f"# Suite: {escape(suite)}", _METHOD]
    if contests := _contests(by_env):
        figures.learning_curves(contests, "steps", folder / "peers.png")
        parts += ["## Against the peers", "![Return against steps](peers.png)", _contest_table(contests)]
    if rows := _preset_rows(by_env):
        header = ["Task", "Steps", "Preset", "Return", "Defaults", "Return"]
        parts += ["## Against the published settings", table(header, rows)]
    if runs:
        parts += ["## All algorithms", "The final return and, in brackets, the mean over training.", _overview(by_env)]
        for unit in "steps", "seconds":
            figures.learning_curves(by_env, unit, folder / f"{unit}.png")
            parts.append(f"![Return against {unit}]({unit}.png)")
    for env, on_env in by_env.items():
        parts += [f"## {escape(env)}", _task_table(on_env)]
    if panels := _aggregates(by_env):
        figures.intervals(panels, folder / "aggregates.png")
        parts += [
            "## Across tasks",
            "In brackets, the number of tasks. A normalised return is 0 before training and 1 for the best run, at "
            "each algorithm's own budget. A probability compares the last evaluations within the smaller of two "
            "budgets. An algorithm whose number of runs varies by task is left out.",
            "![Aggregates](aggregates.png)",
        ]
        parts += [table(["", title], [(k, _interval(v)) for k, v in rows.items()]) for title, rows in panels.items()]
    if failed := [(s.env, s.algorithm, str(run["seed"]), run["error"]) for s in loaded for run in s.failures]:
        parts += ["## Failed runs", table(["Environment", "Algorithm", "Seed", "Error"], failed)]
    facts = {f"{name} {version}" for run in runs for name, version in run["settings"]["versions"].items()}
    facts |= {f"commit {run['commit']}" for run in runs} | {run["machine"] for run in runs}
    parts += ["## Measured with", escape("; ".join(sorted(facts)))]
    (folder / "report.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return folder / "report.md"

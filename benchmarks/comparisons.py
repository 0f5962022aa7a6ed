"""The report's tables."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import standings, stats, tuning
from benchmarks.index import Series
from benchmarks.reading import read_yaml
from benchmarks.standings import Entrant
from benchmarks.stats import Interval
from benchmarks.tables import escape, number, table

Tasks = dict[str, dict[str, Any]]
Rows = list[list[object]]
PUBLISHED = read_yaml(Path(__file__).with_name("published.yml"))


def _fixed(value: float) -> str:
    return f"{round(value, 2) + 0:.2f}" if abs(value) < 100 else number(value)


def _interval(interval: Interval | None) -> str:
    return "{} ({} to {})".format(*map(_fixed, interval)) if interval else "no scale"


def iqm(returns: dict[str, np.ndarray], tasks: Tasks) -> Interval | None:
    """None if a task has no scale."""
    if not all("reference" in tasks.get(env, {}) for env in returns):
        return None
    return stats.interquartile_mean([stats.scores(own, tasks[env]) for env, own in returns.items()])


def final_iqm(entrant: Entrant, tasks: Tasks) -> Interval | None:
    return iqm({env: stats.finals(entrant.on(env)) for env in entrant.envs}, tasks) if entrant.complete else None


def _summary_row(entrant: Entrant, tasks: Tasks) -> list[object]:
    if not entrant.complete:
        return [f"incomplete: {entrant.progress}"]
    chosen = {env: entrant.on(env) for env in entrant.envs}
    below = [lost for series in chosen.values() for lost in stats.ends_below_start(series)]
    share = f"{np.mean(below):.0%} ({sum(below)} of {len(below)})"
    if not (interval := final_iqm(entrant, tasks)):
        return ["no scale", "", "", share]
    worst = {env: stats.scores(stats.finals(own), tasks[env], -np.inf).min() for env, own in chosen.items()}
    env = min(worst, key=worst.__getitem__)
    worst_seed = _fixed(np.maximum(list(worst.values()), stats.FLOOR).mean())
    fall = np.mean([fall for env, series in chosen.items() for fall in stats.falls(series, tasks[env])])
    return [_interval(interval), worst_seed, f"{_fixed(worst[env])} on {env}", share, _fixed(float(fall))]


def summary(parts: dict[str, list[Series]], tasks: Tasks) -> str:
    header = ["Part", "Algorithm", "Tasks", "IQM", "Worst seed", "Worst run", "End below their start", "Fall from best"]
    rows: Rows = []
    for title, loaded in parts.items():
        for entrant in standings.entrants(loaded):
            covered = f"{len(entrant.envs)} of {len({series.env for series in loaded})}"
            rows.append([title.removesuffix(" tasks"), entrant.name, covered, *_summary_row(entrant, tasks)])
    return table(header, rows)


def _at_equal_budgets(own: Series, rival: Series) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The smaller budget; the rival's returns there; and ours at half of it, and at all of it."""
    steps = min(own.steps, rival.steps)
    return (
        steps,
        stats.returns_after(rival, steps),
        stats.returns_after(own, steps / 2),
        stats.returns_after(own, steps),
    )


def _contest(own: Entrant, rival: Entrant, tasks: Tasks) -> list[object]:
    if not own.complete or not rival.complete:
        return ["incomplete"]
    returns = [_at_equal_budgets(own.on(env), rival.on(env, own.on(env).steps))[1:] for env in own.envs]
    theirs, half, whole = (list(column) for column in zip(*returns, strict=True))
    means = [_interval(iqm(dict(zip(own.envs, column, strict=True)), tasks)) for column in (theirs, half, whole)]
    matched = sum(np.median(ours) >= np.median(other) for ours, other in zip(half, theirs, strict=True))
    return [*means, f"{matched} of {len(own.envs)}", _interval(stats.probability_of_improvement(whole, theirs))]


def contests(parts: dict[str, list[Series]], tasks: Tasks) -> str:
    """Over the tasks that both take. Algorithms with no run at all are left to the summary."""
    header = ["Part", "Algorithm", "Peer", "Tasks", "Peer's IQM", "IQM at half the steps", "IQM at all of them"]
    header += ["Tasks matched at half", "Probability of improvement"]
    rows: Rows = []
    for title, loaded in parts.items():
        for own in standings.ours(loaded):
            for rival in standings.rivals(own, loaded):
                shared = [env for env in own.envs if env in rival.envs]
                if shared and any(series.runs for series in own.members):
                    rows.append([title.removesuffix(" tasks"), own.name, rival.name, len(shared)])
                    rows[-1] += _contest(own.only(shared), rival.only(shared), tasks)
    return table(header, rows) if rows else ""


def task_contests(loaded: list[Series]) -> str:
    """Each of ours against its strongest peer, on the tasks where all have finished."""
    header = [
        "Task",
        "Steps",
        "Strongest peer",
        "Its return",
        "Algorithm",
        "Return at half the steps",
        "At all of them",
    ]
    header += ["Steps to reach", "The peer's own", "Seconds to reach", "The peer's own"]
    rows: Rows = []
    for env in dict.fromkeys(series.env for series in loaded):
        on_env = [series for series in loaded if series.env == env and series.seeds]
        for own in standings.ours(on_env):
            rivals = standings.rivals(own, on_env)
            if rivals and rivals[-1].complete and own.complete:
                series, rival = own.on(env), rivals[-1].on(env, own.on(env).steps)
                steps, *returns = _at_equal_budgets(series, rival)
                level, half, whole = (float(np.median(column)) for column in returns)
                rows.append([env, steps, rival.algorithm, level, own.name, half, whole])
                rows[-1] += [
                    stats.cost_to_reach(s, level, unit) for unit in ("steps", "seconds") for s in (series, rival)
                ]
    return table(header, rows) if rows else ""


def presets(loaded: list[Series]) -> str:
    ran = {(series.env, series.algorithm): series for series in loaded if series.runs and series.complete}
    rows: Rows = []
    for preset in ran.values():
        if own := ran.get((preset.env, preset.preset_of or "")):
            steps, theirs, _, ours = _at_equal_budgets(own, preset)
            rows.append([preset.env, steps, preset.algorithm, np.median(theirs), own.algorithm, np.median(ours)])
    return table(["Task", "Steps", "Preset", "Return", "Defaults", "Return"], rows) if rows else ""


def published(loaded: list[Series]) -> str:
    methods, marks = PUBLISHED["methods"], PUBLISHED["steps"]
    envs = [env for env in dict.fromkeys(own.env for own in loaded) if any(env in m for m in methods.values())]
    if not envs:
        return ""
    rows: Rows = [
        [f"{name}, not run here", *(" / ".join(map(number, method[env])) for env in envs)]
        for name, method in methods.items()
    ]

    def cell(series: Series) -> str:
        """Only where an evaluation fell on the very step."""
        due = [steps if steps in series.runs[0]["steps"] else None for steps in marks]
        return " / ".join(number(stats.returns_after(series, steps).mean()) if steps else "–" for steps in due)

    for own in standings.by_algorithm([s for s in loaded if s.env in envs and s.runs and s.complete]):
        rows.append([own.name, *(cell(own.on(env)) if env in own.envs else "" for env in envs)])
    steps = " / ".join(map(number, marks))
    sources = "; ".join(f"{name}: {escape(method['source'])}" for name, method in methods.items())
    caption = f"Mean returns at {steps} steps. The published ones are of 10 seeds, from these files. {sources}."
    return f"{caption}\n\n{table(['Algorithm', *envs], rows)}"


def _each(values: Any) -> str:
    texts = list(map(number, values))
    return texts[0] if len(set(texts)) == 1 else "; ".join(texts)


def task_table(on_env: list[Series], task: dict[str, Any]) -> str:
    header = ["Algorithm", "Steps", "Runs", "Untrained", "At half", "Final", "Score", "Each seed's final"]
    header += ["Mean over training", "Each seed's updates", "Seconds"]
    rows: Rows = []
    for series in on_env:
        if not series.runs and not series.failures:
            continue
        runs = f"{len(series.runs)} of {len(series.seeds)}" + f", {len(series.failures)} failed" * bool(series.failures)
        rows.append([series.algorithm, series.steps, runs])
        if series.runs:
            finals, start = stats.finals(series), np.median([run["returns"][0] for run in series.runs])
            score = _fixed(float(stats.scores(np.median(finals), task, -np.inf))) if "reference" in task else ""
            updates = [run["updates"][-1] for run in series.runs if run["updates"]]
            rows[-1] += [start, np.median(stats.returns_after(series, series.steps / 2)), np.median(finals), score]
            rows[-1] += [_each(finals), stats.mean_over_training(series), _each(updates) or "not recorded"]
            rows[-1].append(np.median([run["seconds"][-1] for run in series.runs]))
    return table(header, rows) if rows else ""


def grids(root: Path, on_env: list[Series]) -> str:
    rows: Rows = []
    for series in on_env:
        for folder, words in series.grid.items():
            merit = tuning.merit(root, folder, series.tuning_seeds)
            seeds = ", ".join(map(str, series.tuning_seeds))
            rows.append([series.algorithm, words, seeds, merit[0] if merit else "incomplete"])
            rows[-1].append("picked" * (folder == series.folder))
    return table(["Algorithm", "Settings", "Seeds", "Late return", ""], rows) if rows else ""

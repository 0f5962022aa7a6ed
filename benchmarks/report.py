"""A suite's raw results as one Markdown page with its figures, and a page of its grids."""

import re
from pathlib import Path

from benchmarks import comparisons, figures, standings
from benchmarks.index import Series, SuiteResults, load_suite
from benchmarks.standings import Entrant
from benchmarks.stats import Interval
from benchmarks.suite import FIRST_TUNING_SEED
from benchmarks.tables import escape, number, table

_SUMMARY = """\
A score is 0 for a task's untrained return and 1 for its reference. The IQM is the mean of the middle half of all
runs' final scores, with a 95% bootstrap interval over seeds; in the figure, the tick is the IQM and the bar its
interval. Each row covers the tasks that its algorithm takes, at its own budgets, so compare rows only where those
agree. A peer stands on each task with its best variant. "Worst seed" is each task's lowest score, averaged over the
tasks. A run ends below its start if it loses more than two standard errors of its evaluation. "Fall from best" is a
run's best score minus its final one, averaged over the runs. All but "Worst run" cut scores off at -1, which is
also the score of a failed run."""
_CONTESTS = """\
Both sides are read at the smaller of their two budgets, on the tasks that both take. A task is matched if our
median return at half of the steps is at least the peer's at all of them. The probability of improvement is that one
of our runs ends above one of the peer's on the same task."""
_TASK_CONTESTS = """\
Medians over seeds. "To reach" is the first evaluation at or above the peer's return."""
_CURVES = """\
Lines are medians over seeds, and bands span the quartiles. Dashed lines are peers, each with its best finished
variant. An axis is cut off at the score -1, so a line that is absent may lie below it."""
_TASKS = """\
Returns are of the unperturbed, deterministic policy on separate seeded episodes, in the environment's own reward.
Figures are medians over seeds, unless each seed's is given. Updates are counted as each library counts them:
gradient steps for SAC, DDPG and DQN, epochs for PPO, and iterations for the others. Seconds are CPU time, without
evaluation."""
_GRIDS = """\
Each grid ran at the task's full budget, on seeds that are not reported. The settings of the highest mean return
over the last quarter of the budget were picked; between equals, those of the highest mean over all of it."""


def _by_env(loaded: list[Series]) -> dict[str, list[Series]]:
    return {env: [own for own in loaded if own.env == env] for env in dict.fromkeys(own.env for own in loaded)}


def _section(title: str, caption: str, body: str) -> list[str]:
    return [part for part in (f"## {title}", caption, body) if part] if body else []


def _warnings(results: SuiteResults) -> list[str]:
    found, runs = [], [run for series in results.series for run in series.runs]
    entrants = standings.by_algorithm(results.series)
    if missing := [f"{escape(own.name)} has {own.progress}" for own in entrants if not own.complete]:
        found.append(f"**This suite is only partly run:** {'; '.join(missing)}.")
    if unscaled := [escape(env) for env in _by_env(results.series) if "reference" not in results.tasks.get(env, {})]:
        found.append(f"There are no scores without an `untrained` and a `reference` return for {', '.join(unscaled)}.")
    if any(run["seed"] >= FIRST_TUNING_SEED for run in runs):
        found.append(f"These results include tuning seeds, which are those from {FIRST_TUNING_SEED}.")
    if any(run["format"] == 1 for run in runs):
        found.append(
            "Some runs are of format 1. Their seconds are the wall clock's, and their first evaluation has fewer "
            "episodes than their last and no standard error, so noise alone may put one below its start."
        )
    if any(run["settings"]["episodes"] < run["settings"]["final_episodes"] for run in runs):
        found.append(
            "Evaluations during training have fewer episodes than the last, which overstates the fall from best."
        )
    return found


def _lead(results: SuiteResults, folder: Path) -> list[str]:
    parts = standings.parts(results)
    panels: dict[str, dict[str, Interval]] = {}
    for title, loaded in parts.items():
        rows = {
            f"{own.name} ({len(own.envs)} task{'s' * (len(own.envs) > 1)})": interval
            for own in standings.entrants(loaded)
            if (interval := comparisons.final_iqm(own, results.tasks))
        }
        panels |= {title: rows} if rows else {}
    if panels:
        figures.intervals(panels, folder / "aggregates.png")
    figure = ["![IQM of final scores](aggregates.png)"] * bool(panels)
    return [*figure, comparisons.summary(parts, results.tasks), _SUMMARY]


def _curves(results: SuiteResults, folder: Path) -> str:
    images = []
    for place, family in enumerate(standings.families(results.series), 1):
        finished = [Entrant(own.name, [s for s in own.members if s.runs and s.complete]) for own in family]
        envs = [env for env in _by_env(results.series) if any(env in own.envs for own in finished)]
        if not (by_env := {env: {own.name: own.on(env) for own in finished if env in own.envs} for env in envs}):
            continue
        for unit, name in ("steps", "peers"), ("seconds", "seconds"):
            path = folder / f"{name}{f'-{place}' * (place > 1)}.png"
            figures.learning_curves(by_env, results.tasks, unit, path)
            images.append(f"![Return against {unit}]({path.name})")
    return "\n\n".join(images)


def _task(env: str, on_env: list[Series], results: SuiteResults) -> list[str]:
    task, facts = results.tasks.get(env, {}), []
    if "reference" in task:
        source = f" ({escape(task['source'])})" if "source" in task else ""
        facts.append(f"Untrained: {number(task['untrained'])}. Reference: {number(task['reference'])}{source}.")
    absent = [series for series in on_env if not series.runs and not series.failures]
    for words, applies in ("Not run", True), ("Does not apply", False):
        if names := [escape(series.algorithm) for series in absent if bool(series.seeds) == applies]:
            facts.append(f"{words}: {', '.join(names)}.")
    title = f"### {escape(env)}" + " (held out)" * (env in results.held_out)
    return [part for part in (title, " ".join(facts), comparisons.task_table(on_env, task)) if part]


def _write(path: Path, parts: list[str]) -> None:
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def write_report(root: Path, suite: str) -> Path:
    """Writes nothing outside the suite's own folder."""
    results, folder = load_suite(root, suite), root / suite
    for path in folder.iterdir():
        if re.fullmatch(r"(aggregates|peers|seconds|steps)(-\d+)?\.png|tuning\.md", path.name):
            path.unlink()
    loaded, by_env = results.series, _by_env(results.series)
    page = [f"# Suite: {escape(suite)}", *_warnings(results), *_lead(results, folder)]
    page += _section("Against the peers", _CONTESTS, comparisons.contests(standings.parts(results), results.tasks))
    page += _section("Against the strongest peer, by task", _TASK_CONTESTS, comparisons.task_contests(loaded))
    page += _section("Against published results", "", comparisons.published(loaded))
    page += _section("Against the published settings", "", comparisons.presets(loaded))
    page += _section("Learning curves", _CURVES, _curves(results, folder))
    page += ["## Each task", _TASKS]
    grids = [part for env, own in by_env.items() for part in _section(escape(env), "", comparisons.grids(root, own))]
    if grids:
        _write(folder / "tuning.md", [f"# Grids of the suite {escape(suite)}", _GRIDS, *grids])
        page.append("[The grids](tuning.md) show the settings that tuning picked.")
    page += [part for env, on_env in by_env.items() for part in _task(env, on_env, results)]
    if failed := [(s.env, s.algorithm, str(run["seed"]), run["error"]) for s in loaded for run in s.failures]:
        page += ["## Failed runs", table(["Environment", "Algorithm", "Seed", "Error"], failed)]
    runs = [run for series in loaded for run in series.runs]
    facts = {f"{name} {version}" for run in runs for name, version in run["versions"].items()}
    facts |= {f"commit {run['commit']}" for run in runs} | {run["machine"] for run in runs}
    page += _section("Measured with", "", escape("; ".join(sorted(facts))))
    _write(folder / "report.md", page)
    return folder / "report.md"

"""A suite's index: which runs belong to it, finished or not."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import results, tuning
from benchmarks.catalogue import CATALOGUE, resolve
from benchmarks.results import Run
from benchmarks.settings import Experiment, Settings
from benchmarks.tasks import TASKS

_ROLES = ("peer", "against", "preset_of")
_LAST_RUN = "last-run.txt"


@dataclass
class Series:
    """One algorithm's runs on one task, all with the same settings."""

    env: str
    algorithm: str
    peer: str | None
    steps: int
    #: None until it is known: the algorithm has not been started, or its grid is unfinished.
    folder: str | None
    seeds: list[int]
    runs: list[Run] = field(default_factory=list)
    failures: list[Run] = field(default_factory=list)
    against: list[str] | None = None
    preset_of: str | None = None
    #: See ``Settings.task``.
    task: str | None = None
    #: Each candidate's folder, with its settings in words.
    grid: dict[str, str] = field(default_factory=dict)
    tuning_seeds: list[int] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return len(self.runs) + len(self.failures) == len(self.seeds)


@dataclass
class SuiteResults:
    series: list[Series]
    held_out: list[str] = field(default_factory=list)
    #: The shipped tasks, and the suite's own.
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)


def _in_words(settings: Settings) -> str:
    normalised = ["observations"] * settings.normalize_observations + ["rewards"] * settings.normalize_rewards
    words = [settings.policy, *(f"{name}={value}" for name, value in settings.kwargs.items())]
    return ", ".join(words + [f"normalised {' and '.join(normalised)}"] * bool(normalised))


def _planned(experiment: Experiment) -> dict[str, Any]:
    entry = {"env": experiment.env, "algorithm": experiment.algorithm, "steps": experiment.candidates[0].steps}
    return entry | {role: experiment.entry.get(role) for role in _ROLES} | {"seeds": experiment.seeds, "folder": None}


def _read(root: Path, name: str) -> dict[str, Any]:
    index = results.read(root / name / "index.json")
    if index["format"] == 1:
        for entry in index["entries"]:
            known = resolve(CATALOGUE, entry["algorithm"]) if entry["algorithm"] in CATALOGUE else {}
            entry |= {role: known.get(role) for role in ("against", "preset_of")}
    return index


def save_index(
    root: Path, name: str, suite: dict[str, Any], experiments: list[Experiment], whole: list[Experiment]
) -> None:
    """
    Add experiments to the index. New settings replace old ones there, whose files stay on disk.

    :param whole: The suite of which they are a part, so that a report can say what is missing.
    """
    old = _read(root, name)["entries"] if (root / name / "index.json").exists() else []
    entries = {(entry["env"], entry["algorithm"]): entry for entry in [*map(_planned, whole), *old]}
    tasks = {experiment.env: experiment.candidates[0].task for experiment in experiments}
    for (env, _), entry in entries.items():
        # No result from before an edit of the environment may stand beside those from after it. Format 1 did not
        # record the task, so its results are trusted only on shipped ones.
        if env in tasks and entry.get("task", tasks[env] if env in TASKS else None) != tasks[env]:
            entry |= {"folder": None, "grid": {}}
    for experiment in experiments:
        key, picked = (experiment.env, experiment.algorithm), tuning.pick(root, experiment)
        entry = _planned(experiment) | {"task": tasks[experiment.env], "folder": picked.folder if picked else None}
        if picked and entries.get(key, {}).get("folder") == picked.folder:
            entry["seeds"] = sorted({*experiment.seeds, *entries[key]["seeds"]})
        if experiment.tuning_seeds:
            entry["grid"] = {settings.folder: _in_words(settings) for settings in experiment.candidates}
            entry["tuning_seeds"] = experiment.tuning_seeds
        entries[key] = entry
    head = {"format": results.FORMAT_VERSION, "held_out": suite.get("held_out", []), "tasks": suite.get("tasks", {})}
    # A line for each entry keeps diffs small.
    lines = ",\n".join(map(json.dumps, entries.values()))
    results.write(root / name / "index.json", f'{json.dumps(head)[:-1]}, "entries": [\n{lines}\n]}}')
    results.write(root / _LAST_RUN, name)


def suite_names(root: Path) -> list[str]:
    return sorted(path.parent.name for path in root.glob("*/index.json"))


def last_run(root: Path) -> list[str]:
    """The suite that was last run here, if any was."""
    return (root / _LAST_RUN).read_text(encoding="utf-8").splitlines() if (root / _LAST_RUN).exists() else []


def load_suite(root: Path, name: str) -> SuiteResults:
    if not (root / name / "index.json").exists():
        raise ValueError(f"No results of {name!r} in {root}: run the suite first")
    index = _read(root, name)
    loaded = [Series(**entry) for entry in index["entries"]]
    for series in loaded:
        if series.folder:
            series.runs, series.failures = results.load_runs(root, series.folder, series.seeds)
    return SuiteResults(loaded, index.get("held_out", []), TASKS | index.get("tasks", {}))


def unused_runs(root: Path) -> list[Path]:
    """The files of runs that no suite's index names."""
    used = set()
    for name in suite_names(root):
        for entry in _read(root, name)["entries"]:
            used |= {(entry["folder"], str(seed)) for seed in entry["seeds"]}
            used |= {(folder, str(seed)) for folder in entry.get("grid", {}) for seed in entry["tuning_seeds"]}
    files = sorted(root.glob("runs/*/*/*.json"))
    return [path for path in files if (path.parent.relative_to(root).as_posix(), path.name.split(".")[0]) not in used]

"""Raw results on disk: a JSON file per run, and per suite an index of the folders that belong to it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.provenance import commit
from benchmarks.suite import CATALOGUE, Experiment, Settings
from sb3_pbvf.files import replacing

FORMAT_VERSION = 1


def _write(path: Path, content: dict[str, Any], indent: int | None = None) -> None:
    with replacing(path) as file:
        file.write((json.dumps({"format": FORMAT_VERSION, **content}, indent=indent) + "\n").encode())


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}): delete it and run the suite again") from error
    if content["format"] > FORMAT_VERSION:
        raise ValueError(f"{path} has format {content['format']}, newer than this release's {FORMAT_VERSION}")
    return content


def is_done(root: Path, settings: Settings, seed: int) -> bool:
    return (root / settings.folder / f"{seed}.json").exists()


def save_run(root: Path, settings: Settings, seed: int, result: dict[str, Any]) -> None:
    _write(root / settings.folder / f"{seed}.json", {"commit": commit(), **result})
    (root / settings.folder / f"{seed}.failed.json").unlink(missing_ok=True)


def save_failure(root: Path, settings: Settings, seed: int, error: str) -> None:
    _write(root / settings.folder / f"{seed}.failed.json", {"commit": commit(), "seed": seed, "error": error})


def save_index(root: Path, suite: str, experiments: list[Experiment]) -> None:
    """Add to the suite's index. New settings replace old ones there, whose files stay on disk."""
    path = root / suite / "index.json"
    entries = {(entry["env"], entry["algorithm"]): entry for entry in (_read(path)["entries"] if path.exists() else [])}
    for experiment in experiments:
        settings = experiment.settings
        old = entries.get((settings.env, settings.algorithm), {})
        entries[settings.env, settings.algorithm] = {
            "env": settings.env,
            "algorithm": settings.algorithm,
            "peer": CATALOGUE[settings.algorithm].get("peer"),
            "steps": settings.steps,
            "folder": settings.folder,
            "seeds": sorted({*experiment.seeds, *(old["seeds"] if old.get("folder") == settings.folder else ())}),
        }
    _write(path, {"entries": list(entries.values())}, indent=1)


@dataclass
class Series:
    """One algorithm's runs on one environment, all with the same settings."""

    env: str
    algorithm: str
    peer: str | None
    steps: int
    folder: str
    seeds: list[int]
    runs: list[dict[str, Any]] = field(default_factory=list)
    failures: list[dict[str, Any]] = field(default_factory=list)


def load_suite(root: Path, suite: str) -> list[Series]:
    if not (root / suite / "index.json").exists():
        raise ValueError(f"No results of {suite!r} in {root}: run the suite first")
    loaded = [Series(**entry) for entry in _read(root / suite / "index.json")["entries"]]
    for series in loaded:
        for seed in series.seeds:
            if (path := root / series.folder / f"{seed}.json").exists():
                series.runs.append(_read(path))
            elif (path := path.with_suffix(".failed.json")).exists():
                series.failures.append(_read(path))
    return loaded

"""Raw results on disk: a JSON file for each run, in a folder for each setting."""

import json
from pathlib import Path
from typing import Any

from benchmarks.provenance import commit
from benchmarks.settings import Settings
from sb3_pbvf.files import replacing

FORMAT_VERSION = 2
Run = dict[str, Any]


def write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write((text + "\n").encode())


def read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}): delete it and run the suite again") from error
    if content["format"] > FORMAT_VERSION:
        raise ValueError(f"{path} has format {content['format']}, newer than this release's {FORMAT_VERSION}")
    return content


def is_done(root: Path, settings: Settings, seed: int) -> bool:
    return (root / settings.folder / f"{seed}.json").exists()


def _save(path: Path, content: dict[str, Any]) -> None:
    write(path, json.dumps({"format": FORMAT_VERSION, "commit": commit(), **content}))


def save_run(root: Path, settings: Settings, seed: int, result: Run) -> None:
    _save(root / settings.folder / f"{seed}.json", result)
    (root / settings.folder / f"{seed}.failed.json").unlink(missing_ok=True)


def save_failure(root: Path, settings: Settings, seed: int, error: str) -> None:
    _save(root / settings.folder / f"{seed}.failed.json", {"seed": seed, "error": error})


def _upgrade(run: Run) -> Run:
    """Format 1 holds neither the updates nor the noise of evaluation, and its seconds are the wall clock's."""
    if run["format"] == 1:
        return run | {"versions": run["settings"]["versions"], "updates": None, "change_error": 0.0}
    return run


def load_runs(root: Path, folder: str, seeds: list[int]) -> tuple[list[Run], list[Run]]:
    """Those that finished, and those that failed."""
    runs, failures = [], []
    for seed in seeds:
        if (path := root / folder / f"{seed}.json").exists():
            runs.append(_upgrade(read(path)))
        elif (path := path.with_suffix(".failed.json")).exists():
            failures.append(read(path))
    return runs, failures

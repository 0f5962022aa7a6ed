"""The algorithms that a suite can name: those of algorithms.yml, and those of a user's file."""

from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any

from benchmarks.reading import as_arguments, check_types, count, read_yaml
from sb3_pbvf.checks import check_choice, check_keys

Entry = dict[str, Any]
ACTION_SPACES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
_CANDIDATE = {"policy": str, "kwargs": dict, "n_envs": object, "normalize": object, "offset": bool, "actions": list}
_PER_ENV = _CANDIDATE | {"grid": list}
_ENTRY = _PER_ENV | {"class": str, "like": str, "per_env": dict, "flatten": bool}
_ENTRY |= {"peer": str, "against": list, "preset_of": str, "cost": Real}


def _check(what: str, entry: Any, types: dict[str, Any]) -> None:
    check_types(what, entry, types)
    count(f"n_envs of {what}", entry.get("n_envs", 1))
    check_choice(f"normalize of {what}", entry.get("normalize"), ("observations", "all", None))
    check_keys(f"the actions of {what}", entry.get("actions", []), ACTION_SPACES)
    for candidate in entry.get("grid", []):
        _check(f"the grid of {what}", candidate, _CANDIDATE)
    for env, own in entry.get("per_env", {}).items():
        _check(f"{what} on {env}", own, _PER_ENV)


def read_catalogue(path: Path, known: dict[str, Entry]) -> dict[str, Entry]:
    """The known entries, and the file's."""
    entries, catalogue = as_arguments(read_yaml(path)), dict(known)
    if not isinstance(entries, dict) or not entries:
        raise ValueError(f"{path} needs entries such as `my-pssvf: {{like: pssvf, kwargs: {{gamma: 0.99}}}}`")
    for name, entry in entries.items():
        if not isinstance(name, str) or name in (*known, "ours", "peers"):
            raise ValueError(f"{path} cannot define {name!r}, which is taken: choose another name")
        _check(name, entry, _ENTRY)
        if "like" in entry:
            check_keys(f"`like` of {name}, which must be defined before it", [entry["like"]], catalogue)
        elif "class" not in entry:
            raise ValueError(f"{name} in {path} needs a `class`, or the entry that it is `like`")
        catalogue[name] = entry
    peers = {entry["peer"] for entry in catalogue.values() if "peer" in entry}
    for name, entry in entries.items():
        check_keys(f"`against` of {name}", entry.get("against", []), sorted(peers))
        check_keys(f"`preset_of` of {name}", [entry.get("preset_of", name)], catalogue)
    return catalogue


CATALOGUE = read_catalogue(Path(__file__).with_name("algorithms.yml"), {})


def overlay(entry: Entry, changes: Entry) -> Entry:
    """Arguments are merged, also inside such as ``policy_kwargs``; all else is replaced."""
    both = [key for key in changes if isinstance(changes[key], dict) and isinstance(entry.get(key), dict)]
    return entry | changes | {key: overlay(entry[key], changes[key]) for key in both}


def resolve(catalogue: dict[str, Entry], name: str, env_names: Iterable[str] = ()) -> Entry:
    """An entry as it stands on an environment that goes by these names."""
    entry, env_names = dict(catalogue[name]), list(env_names)
    per_env = entry.pop("per_env", {})
    entry |= next((per_env[env] for env in env_names if env in per_env), {})
    return overlay(resolve(catalogue, entry["like"], env_names), entry) if "like" in entry else entry

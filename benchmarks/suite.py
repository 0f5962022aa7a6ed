"""A suite file and the command's flags, expanded into experiments."""

import math
from pathlib import Path
from typing import Any

import gymnasium as gym

from benchmarks import tasks
from benchmarks.catalogue import CATALOGUE, Entry, overlay, resolve
from benchmarks.reading import check_types, count, read_yaml
from benchmarks.settings import Experiment, applies, settings_for
from sb3_pbvf.checks import check_count, check_keys, check_number

SUITES = Path(__file__).with_name("suites")
#: Seeds from here on are for choosing settings, and those from 0 for reporting.
FIRST_TUNING_SEED = 100
_COUNTS = dict.fromkeys(["seeds", "tuning_seeds", "evaluations", "episodes", "final_episodes"], object)


def read_suite(name: str) -> dict[str, Any]:
    """A shipped suite by its name, or any by its path."""
    path = Path(name) if Path(name).is_file() else SUITES / f"{name}.yml"
    if not path.is_file():
        shipped = ", ".join(sorted(file.stem for file in SUITES.glob("*.yml")))
        raise ValueError(f"No suite {name!r}: give a file, or one of {shipped}")
    suite = read_yaml(path)
    if not isinstance(suite, dict) or not isinstance(suite.get("blocks"), list) or not suite["blocks"]:
        raise ValueError(f"{path} needs `blocks`: a list, each entry with `algorithms` and `envs`")
    check_types(
        "a suite", suite, _COUNTS | {"blocks": list, "alive_bonus_offset": dict, "held_out": list, "tasks": dict}
    )
    for block in suite["blocks"]:
        check_types("a block", block, _COUNTS | {"algorithms": list, "envs": object})
        if not block.get("algorithms") or not isinstance(block.get("envs"), dict) or not block["envs"]:
            raise ValueError(f"Each block of {path} needs a list of `algorithms`, and `envs` as `id: steps` pairs")
        block["algorithms"] = [str(algorithm) for algorithm in block["algorithms"]]
        block["envs"] = {str(env): count(f"steps of environment {env}", n) for env, n in block["envs"].items()}
        block |= {key: count(key, block.get(key, suite.get(key))) for key in _COUNTS if key in block or key in suite}
    for offset in suite.get("alive_bonus_offset", {}).values():
        check_number("alive_bonus_offset", offset, -math.inf)
    if taken := tasks.check_tasks(suite.get("tasks", {})).keys() & tasks.TASKS.keys():
        raise ValueError(f"{path} cannot define the task {min(taken)!r}, which is taken: choose another name")
    return suite


def env_names(suite: dict[str, Any], part: str | None = None) -> list[str]:
    """All of the suite's, or those of the part ``"tuning"`` or ``"held-out"``."""
    names = dict.fromkeys(name for block in suite["blocks"] for name in block["envs"])
    chosen = [name for name in names if part is None or (name in suite.get("held_out", [])) == (part == "held-out")]
    if not chosen:
        raise ValueError(f"This suite has no {part} tasks")
    return chosen


def _choose(wanted: list[str], listed: list[str], catalogue: dict[str, Entry]) -> list[str]:
    """``ours``, ``peers`` and a peer's name, such as ``ARS``, stand for all that the suite has of them."""
    groups: dict[str, list[str]] = {"ours": [], "peers": []}
    for name in listed:
        peer = resolve(catalogue, name).get("peer") if name in catalogue else None
        for group in ["peers", peer] if peer else ["ours"]:
            groups.setdefault(group, []).append(name)
    chosen = [name for given in wanted for name in ([given] if given in catalogue else groups.get(given, [given]))]
    check_keys("the algorithms", chosen, [*catalogue, *groups])
    if not chosen:
        raise ValueError(f"This suite has none of {', '.join(wanted)}")
    return list(dict.fromkeys(chosen))


def _check_names(suite: dict[str, Any], envs: list[str], catalogue: dict[str, Entry]) -> None:
    """A misspelt name must not leave a setting unused."""
    named = list(dict.fromkeys([*env_names(suite), *envs]))
    for key in "alive_bonus_offset", "held_out", "tasks":
        check_keys(f"`{key}`, which must name the suite's environments", suite.get(key, []), named)
    registered = [name for spec in gym.registry.values() for name in (spec.id, spec.name)]
    for name in catalogue.keys() - CATALOGUE.keys():
        check_keys(f"`per_env` of {name}", catalogue[name].get("per_env", {}), [*named, *tasks.TASKS, *registered])


def _experiment(
    algorithm: str, entry: Entry, env: gym.Env, block: dict[str, Any], offset: float, first_seed: int, /, **task: Any
) -> Experiment:
    episodes = block.get("episodes", 2)
    task |= {"evaluations": block.get("evaluations", 20), "episodes": episodes}
    task |= {"final_episodes": block.get("final_episodes", max(episodes, 10))}
    variants = [overlay(entry, changes) for changes in entry.get("grid", [])]
    grid = [settings_for(own, env, offset, **task) for own in [v for v in variants if applies(v, env)] or [entry]]
    candidates = {settings.folder: settings for settings in grid}
    if not applies(entry, env):
        return Experiment(algorithm, entry, list(candidates.values())[:1], [])
    seeds = [first_seed + n for n in range(block["seeds"])]
    tuning_seeds = [FIRST_TUNING_SEED + n for n in range(block.get("tuning_seeds", 2) * (len(candidates) > 1))]
    return Experiment(algorithm, entry, list(candidates.values()), seeds, tuning_seeds)


def expand(
    suite: dict[str, Any],
    algorithms: list[str] | None = None,
    envs: list[str] | None = None,
    steps: int | None = None,
    seeds: int | None = None,
    first_seed: int = 0,
    catalogue: dict[str, Entry] = CATALOGUE,
) -> list[Experiment]:
    """The suite's experiments. A chosen algorithm or environment that it lacks takes a block's largest budget."""
    check_count("first-seed", first_seed, 0)
    blocks, known_tasks = suite["blocks"], tasks.TASKS | suite.get("tasks", {})
    listed = list(dict.fromkeys(name for block in blocks for name in block["algorithms"]))
    chosen, experiments = _choose(algorithms or listed, listed, catalogue), []
    for name in dict.fromkeys(envs or env_names(suite)):
        recipe, offset = tasks.Recipe.of(name, known_tasks), suite.get("alive_bonus_offset", {}).get(name, 0)
        try:
            env = recipe.make()
        except (gym.error.Error, ImportError, AttributeError, TypeError) as error:
            raise ValueError(f"Cannot make the environment {name!r}: {error}") from error
        spec, task = env.unwrapped.spec, {"env": name, "recipe": recipe, "env_source": tasks.describe(env)}
        assert spec is not None
        own: dict[str, Any] = {
            key: count(key, value) for key, value in known_tasks.get(name, {}).items() if key in _COUNTS
        }
        with_env = [block for block in blocks if name in block["envs"]]
        for algorithm in chosen:
            if sum(algorithm in block["algorithms"] for block in with_env) > 1:
                raise ValueError(f"{algorithm} on {name} stands in more than one block")
            with_algorithm = _blocks_of(algorithm, blocks, catalogue)
            with_both = [block for block in with_algorithm if block in with_env]
            if not with_both and with_env and with_algorithm and not (envs and algorithm in (algorithms or [])):
                continue
            block = own | (with_both or with_algorithm or with_env or blocks)[0]
            block["seeds"] = seeds or block.get("seeds", 5)
            task["steps"] = steps or block["envs"].get(name, max(block["envs"].values()))
            entry = resolve(catalogue, algorithm, [name, spec.id, spec.name])
            experiments.append(_experiment(algorithm, entry, env, block, offset, first_seed, **task))
        env.close()
    _check_names(suite, envs or [], catalogue)
    return experiments


def _blocks_of(algorithm: str, blocks: list[dict[str, Any]], catalogue: dict[str, Entry]) -> list[dict[str, Any]]:
    """A variant that the suite lacks gets the budgets of the entry that it is like."""
    own = [block for block in blocks if algorithm in block["algorithms"]]
    return (
        own
        if own or "like" not in catalogue[algorithm]
        else _blocks_of(catalogue[algorithm]["like"], blocks, catalogue)
    )

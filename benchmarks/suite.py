"""A suite file and the command's flags, expanded into experiments."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from gymnasium import spaces

from benchmarks.provenance import versions
from sb3_pbvf.checks import check_count, check_keys, check_number

HERE = Path(__file__).parent
CATALOGUE: dict[str, dict[str, Any]] = yaml.safe_load((HERE / "algorithms.yml").read_bytes())
_DEFAULTS = {"seeds": 5, "evaluations": 20, "episodes": 2, "final_episodes": 10}


@dataclass(frozen=True)
class Settings:
    """All that decides a run's result, its seed aside."""

    algorithm: str
    env: str
    steps: int
    evaluations: int
    episodes: int
    final_episodes: int
    constructor: str
    policy: str
    kwargs: dict[str, Any]
    n_envs: int
    normalize: str | None
    versions: dict[str, str]

    @property
    def folder(self) -> str:
        """Where its results are kept. Other settings get another folder, so results are never mixed."""
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:10]
        return "runs/" + re.sub(r"[^\w.-]", "_", self.env) + f"/{self.algorithm}-{digest}"


@dataclass
class Experiment:
    settings: Settings
    #: Empty if the algorithm does not apply to the environment.
    seeds: list[int]


def count(name: str, value: Any) -> int:
    """A whole number as people type it: 20000, 20_000, 2e4 or 20k."""
    try:
        number = float(re.sub("[kK]$", "e3", re.sub("M$", "e6", str(value).strip())))
    except ValueError:
        number = 0.0
    if number < 1 or not number.is_integer():
        raise ValueError(f"`{name}` must be a whole number above zero, such as 20000, 2e4 or 20k, not {value!r}")
    return int(number)


def settings_for(algorithm: str, env: gym.Env, env_id: str, alive_bonus_offset: float = 0, **budget: int) -> Settings:
    assert env.spec is not None
    entry = CATALOGUE[algorithm]
    entry = entry | entry.get("per_env", {}).get(env.spec.name, {})
    offset = {"alive_bonus_offset": alive_bonus_offset} if alive_bonus_offset and entry.get("offset") else {}
    is_dict = isinstance(env.observation_space, spaces.Dict)
    packages = [entry["class"].split(".")[0], *["mujoco"] * ("mujoco" in str(env.spec.entry_point))]
    return Settings(
        algorithm,
        env_id,
        **budget,
        constructor=entry["class"],
        policy="MultiInputPolicy" if is_dict and entry["policy"] == "MlpPolicy" else entry["policy"],
        kwargs=entry.get("kwargs", {}) | offset,
        n_envs=entry.get("n_envs", 1),
        normalize=entry.get("normalize"),
        versions=versions(packages, entry["class"]),
    )


def applies(algorithm: str, env: gym.Env) -> bool:
    entry = CATALOGUE[algorithm]
    if entry.get("peer") == "ARS" and isinstance(env.observation_space, spaces.Dict):
        return False
    return "actions" not in entry or type(env.action_space).__name__ in entry["actions"]


def read_suite(name: str) -> dict[str, Any]:
    """A shipped suite by its name, or any by its path."""
    path = Path(name) if Path(name).is_file() else HERE / "suites" / f"{name}.yml"
    if not path.is_file():
        shipped = ", ".join(sorted(file.stem for file in (HERE / "suites").glob("*.yml")))
        raise ValueError(f"No suite {name!r}: give a file, or one of {shipped}")
    try:
        suite = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(suite, dict) or not isinstance(suite.get("blocks"), list) or not suite["blocks"]:
        raise ValueError(f"{path} needs `blocks`: a list, each entry with `algorithms` and `envs`")
    check_keys("a suite", suite, [*_DEFAULTS, "blocks", "alive_bonus_offset"])
    for block in suite["blocks"]:
        if not isinstance(block, dict):
            raise ValueError(f"Each block of {path} needs `algorithms` and `envs`")
        check_keys("a block", block, [*_DEFAULTS, "algorithms", "envs"])
        if (
            not isinstance(block.get("algorithms"), list)
            or not isinstance(block.get("envs"), dict)
            or not block["envs"]
        ):
            raise ValueError(f"Each block of {path} needs a list of `algorithms`, and `envs` as `id: steps` pairs")
    if not isinstance(suite.get("alive_bonus_offset", {}), dict):
        raise ValueError("`alive_bonus_offset` must hold `id: offset` pairs")
    return suite


def expand(
    suite: dict[str, Any],
    algorithms: list[str] | None = None,
    envs: list[str] | None = None,
    steps: int | None = None,
    seeds: int | None = None,
    first_seed: int = 0,
) -> list[Experiment]:
    """The suite's experiments. A chosen algorithm or environment that it lacks takes a block's largest budget."""
    check_count("first-seed", first_seed, 0)
    blocks = [_DEFAULTS | {key: suite[key] for key in _DEFAULTS if key in suite} | block for block in suite["blocks"]]
    listed = list(dict.fromkeys(name for block in blocks for name in block["algorithms"]))
    check_keys("the algorithms", algorithms or listed, CATALOGUE)
    for block in blocks:
        block["envs"] = {name: count(f"steps of environment {name}", value) for name, value in block["envs"].items()}
    experiments = []
    for env_id in dict.fromkeys(envs or [env_id for block in blocks for env_id in block["envs"]]):
        try:
            env = gym.make(env_id)
        except (gym.error.Error, ImportError) as error:
            raise ValueError(f"Cannot make the environment {env_id!r}: {error}") from error
        offset = suite.get("alive_bonus_offset", {}).get(env_id, 0)
        check_number("alive_bonus_offset", offset, -float("inf"))
        with_env = [block for block in blocks if env_id in block["envs"]]
        for algorithm in dict.fromkeys(algorithms or listed):
            with_algorithm = [block for block in blocks if algorithm in block["algorithms"]]
            with_both = [block for block in with_algorithm if block in with_env]
            if len(with_both) > 1:
                raise ValueError(f"{algorithm} on {env_id} stands in more than one block")
            if not with_both and with_env and with_algorithm and not (algorithms and envs):
                continue
            block = (with_both or with_algorithm or with_env or blocks)[0]
            numbers = {key: count(key, block[key]) for key in _DEFAULTS}
            n_seeds = numbers.pop("seeds")
            n_steps = steps or block["envs"].get(env_id, max(block["envs"].values()))
            settings = settings_for(algorithm, env, env_id, offset, steps=n_steps, **numbers)
            own_seeds = range(first_seed, first_seed + (seeds or n_seeds)) if applies(algorithm, env) else ()
            experiments.append(Experiment(settings, list(own_seeds)))
        env.close()
    return experiments

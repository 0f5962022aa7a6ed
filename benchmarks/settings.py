"""What decides a run's result, and so where it is kept."""

import inspect
import json
import pkgutil
import re
from dataclasses import asdict, dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from benchmarks import source
from benchmarks.catalogue import Entry
from benchmarks.reading import count
from benchmarks.tasks import Recipe
from sb3_pbvf.checks import check_keys


@dataclass(frozen=True)
class Settings:
    """All that decides a run's result, its seed aside. The algorithm's name is not part of it."""

    env: str
    recipe: Recipe
    env_source: dict[str, str]
    steps: int
    evaluations: int
    episodes: int
    final_episodes: int
    constructor: str
    source: dict[str, str]
    policy: str
    kwargs: dict[str, Any]
    n_envs: int
    normalize_observations: bool
    normalize_rewards: bool
    flatten: bool
    #: Of a user's environment: see ``tasks.probe``.
    behaviour: str | None = None

    @property
    def task(self) -> str:
        """Results are comparable only where this is the same."""
        return source.digest(json.dumps([asdict(self.recipe), self.env_source, self.behaviour], sort_keys=True))

    @property
    def folder(self) -> str:
        """Other settings get another folder, so results are never mixed; equal settings are run once."""
        env, name = (re.sub(r"[^\w.-]", "_", text) for text in (self.env, self.constructor.rpartition(".")[2]))
        return f"runs/{env}/{name}-{source.digest(json.dumps(asdict(self), sort_keys=True))}"


@dataclass
class Experiment:
    """One algorithm on one task."""

    algorithm: str
    entry: Entry
    #: More than one makes a grid, which is run on ``tuning_seeds`` to pick the settings.
    candidates: list[Settings]
    #: Empty if the algorithm does not apply to the task.
    seeds: list[int]
    tuning_seeds: list[int] = field(default_factory=list)

    @property
    def env(self) -> str:
        return self.candidates[0].env


def load(constructor: str) -> Any:
    try:
        return pkgutil.resolve_name(constructor)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import the class {constructor!r}: {error}") from error


def describe_algorithm(constructor: str) -> dict[str, str]:
    built_by = load(constructor)
    return source.describe([built_by.__self__ if inspect.ismethod(built_by) else built_by])


def box_keys(space: spaces.Space) -> list[str] | None:
    """The parts of a Dict that VecNormalize can take."""
    if not isinstance(space, spaces.Dict):
        return None
    return [key for key, part in space.items() if isinstance(part, spaces.Box)]


def applies(entry: Entry, env: gym.Env) -> bool:
    return "actions" not in entry or type(env.action_space).__name__ in entry["actions"]


def settings_for(entry: Entry, env: gym.Env, alive_bonus_offset: float, /, **task: Any) -> Settings:
    kwargs = entry.get("kwargs", {})
    parameters = inspect.signature(load(entry["class"])).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        check_keys(f"the kwargs of {entry['class']}", kwargs, parameters.keys() - {"policy", "env", "seed", "device"})
    if alive_bonus_offset and entry.get("offset"):
        kwargs = {"alive_bonus_offset": alive_bonus_offset} | kwargs
    space, policy = env.observation_space, entry.get("policy", "MlpPolicy")
    flatten = isinstance(space, spaces.Dict) and entry.get("flatten", False)
    has_box = flatten or isinstance(space, spaces.Box) or bool(box_keys(space))
    # SB3's replay fails on a scalar observation under VecNormalize. Its policies would make it one-hot in any case.
    flatten |= isinstance(space, spaces.Discrete) and entry.get("normalize") == "all"
    return Settings(
        **task,
        constructor=entry["class"],
        source=describe_algorithm(entry["class"]),
        policy="MultiInputPolicy"
        if isinstance(space, spaces.Dict) and not flatten and policy == "MlpPolicy"
        else policy,
        kwargs=kwargs,
        n_envs=count("n_envs", entry.get("n_envs", 1)),
        normalize_observations=has_box and entry.get("normalize") is not None,
        normalize_rewards=entry.get("normalize") == "all",
        flatten=flatten,
    )

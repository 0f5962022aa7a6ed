"""Tasks: how each environment is made, what tells an edited one from the old, and the scale of its returns."""

import functools
import inspect
import json
import pkgutil
import random
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks import source
from benchmarks.reading import check_types, count, read_yaml

_TYPES = {"id": str, "kwargs": dict, "wrappers": list, "episodes": object}
_TYPES |= {"kind": str, "untrained": Real, "reference": Real, "source": str}
_PROBE_STEPS = 500


def check_tasks(tasks: dict[str, Any]) -> dict[str, dict[str, Any]]:
    for name, task in tasks.items():
        check_types(f"the task {name}", task, _TYPES)
        count(f"episodes of {name}", task.get("episodes", 1))
        if {"untrained", "reference"} & task.keys() and not task.get("untrained", np.inf) < task.get(
            "reference", -np.inf
        ):
            raise ValueError(f"The task {name} needs both `untrained` and a higher `reference`, or neither")
    return tasks


TASKS = check_tasks(read_yaml(Path(__file__).with_suffix(".yml")))


@dataclass(frozen=True)
class Recipe:
    """How to make an environment."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, name: str, tasks: dict[str, dict[str, Any]] = TASKS) -> Recipe:
        """A name that is no task's is a Gymnasium id."""
        task = tasks.get(name, {})
        return cls(task.get("id", name), task.get("kwargs", {}), task.get("wrappers", []))

    def make(self) -> gym.Env:
        env = gym.make(self.id, **self.kwargs)
        for wrapper in self.wrappers:
            env = pkgutil.resolve_name(wrapper)(env)
        return env


def describe(env: gym.Env) -> dict[str, str]:
    """The code, the library releases and the registered arguments behind an environment and its wrappers."""
    spec, code = env.unwrapped.spec, []
    assert spec is not None

    def plain(value: Any) -> Any:
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if inspect.isclass(value) or inspect.isfunction(value):
            code.append(value)
            return value.__qualname__
        if isinstance(value, (np.ndarray, np.generic)):
            return value.tolist()
        if isinstance(value, (set, frozenset)):
            return sorted(map(str, value))
        # A default repr holds an address, which differs in every process.
        return [type(value), str(value) if " at 0x" not in str(value) else getattr(value, "__dict__", None)]

    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    entry_point = pkgutil.resolve_name(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    wrapped = next(layer.spec for layer in layers if layer.spec is not None)
    arguments = [
        entry_point,
        spec.kwargs,
        wrapped.max_episode_steps,
        [own.kwargs for own in wrapped.additional_wrappers],
    ]
    text = json.dumps([arguments, [type(layer) for layer in layers]], default=plain, skipkeys=True)
    found = source.describe(code) | {"arguments": source.digest(text)}
    is_mujoco = any(cls.__name__ == "MujocoEnv" for cls in type(env.unwrapped).__mro__)
    return found | ({"mujoco": source.release("mujoco")} if is_mujoco else {})


def _trace(recipe: Recipe) -> str:
    random.seed(0)
    np.random.seed(0)
    with recipe.make() as env:
        env.action_space.seed(0)
        values = [*spaces.flatten(env.observation_space, env.reset(seed=0)[0])]
        for step in range(1, _PROBE_STEPS):
            obs, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                obs = env.reset(seed=step)[0]
            values += [sum(map(float, spaces.flatten(env.observation_space, obs))), reward, terminated, truncated]
    # Rounded, because machines differ in the last digits.
    return source.digest(" ".join(f"{float(value):.6g}" for value in values))


def probe(recipe: Recipe) -> str:
    """A digest of seeded random steps. It notices edits to what the code reads, such as data files and models."""
    return first if (first := _trace(recipe)) == _trace(recipe) else "ignores its seed"

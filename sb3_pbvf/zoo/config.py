"""Hyperparameters as people type them, made into what the Zoo and the constructors expect."""

import inspect
import re
from typing import Any

import torch as th
from rl_zoo3.utils import SimpleLinearSchedule

from sb3_pbvf.checks import check_count, check_keys, check_number

# Read by the Zoo itself, and never passed to an algorithm.
_ZOO_KEYS = ["n_envs", "n_timesteps", "normalize", "frame_stack", "env_wrapper", "vec_env_wrapper", "callback"]
_ZOO_KEYS += ["env_kwargs", "monitor_kwargs"]
# Passed by the Zoo from its command line.
_FLAGS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}
_ZOO_SCHEDULES = ("learning_rate", "delta_std")
_NUMBER = r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?"


def _plain(value: Any) -> Any:
    """YAML reads 1e-3 and None as text, and 1.0e+6 as a float even where a count is meant."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()):
        value = float(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if isinstance(value, str) and value == "None" else value


def _evaluate(name: str, text: str) -> Any:
    # As the Zoo does with policy_kwargs: a config is code.
    try:
        return eval(text, {"th": th, "torch": th, "nn": th.nn})
    except (NameError, SyntaxError, AttributeError) as error:
        raise ValueError(f"Cannot read `{name}: {text}`: {error}") from error


def _schedule(name: str, text: str) -> Any:
    if not re.fullmatch(f"lin_{_NUMBER}", text):
        raise ValueError(f"`{name}` must be a number, or a linear schedule such as lin_0.01, not {text!r}")
    return text if name in _ZOO_SCHEDULES else SimpleLinearSchedule(float(text.removeprefix("lin_")))


def clean(algorithm: Any, hyperparams: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The hyperparameters to train with, and those to save: plain values, which ``enjoy`` can read back."""
    for key in hyperparams.keys() & _FLAGS:
        raise ValueError(f"`{key}` is not a hyperparameter: set it with {_FLAGS[key]}")
    arguments = [name for name in inspect.signature(algorithm).parameters if name not in _FLAGS]
    check_keys(f"{algorithm.__name__}'s hyperparameters", hyperparams, [*arguments, *_ZOO_KEYS])
    plain = {"policy": "auto", "n_timesteps": 100_000}
    plain |= {
        key: value if key.endswith(("env_kwargs", "wrapper", "callback")) else _plain(value)
        for key, value in hyperparams.items()
    }
    check_number("n_timesteps", plain["n_timesteps"], 1)
    check_count("n_envs", plain.get("n_envs", 1))
    usable = dict(plain)
    for key, value in plain.items():
        if key in (*algorithm.schedules, "inverse_temperature") and isinstance(value, str):
            usable[key] = _schedule(key, value)
        elif key == "critic_kwargs" and isinstance(value, str):
            usable[key] = _evaluate(key, value)
        elif key in ("policy_kwargs", "critic_kwargs") and isinstance(value, dict):
            classes = {name: text for name, text in value.items() if name.endswith(("_fn", "_class"))}
            usable[key] = value | {
                name: _evaluate(name, text) for name, text in classes.items() if isinstance(text, str)
            }
    return usable, plain

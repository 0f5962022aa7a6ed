"""Hyperparameters as people type them, made into what the Zoo and the constructors expect."""

import inspect
import re
from typing import Any

import torch as th
from rl_zoo3 import exp_manager, utils

from sb3_pbvf import PAVF, PSSVF, PSVF, REINFORCE, StochasticPAVF
from sb3_pbvf.checks import check_count, check_flag, check_keys, check_number

ALGORITHMS: dict[str, Any] = {
    "reinforce": REINFORCE,
    "pssvf": PSSVF,
    "psvf": PSVF,
    "pavf": PAVF,
    "spavf": StochasticPAVF,
}
NUMBER = r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?"

# Arguments of other people's classes, in which a text may well be meant as text.
_FOREIGN = ("env_kwargs", "env_wrapper", "vec_env_wrapper", "callback")
# Read by the Zoo itself, and never passed to an algorithm.
_ZOO_KEYS = ("n_envs", "normalize", "frame_stack", "monitor_kwargs", *_FOREIGN)
# Passed by the Zoo from its command line.
_FLAGS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}
_ZOO_SCHEDULES = ("learning_rate", "delta_std")
_CLASSES = ("activation_fn", "optimizer_class", "features_extractor_class")
_WORDS = {"none": None, "null": None, "true": True, "false": False}
_COUNTS = {"n_timesteps", "n_envs", "frame_stack", "n_components", "features_dim", "cnn_output_dim"}
_COUNTS |= {"net_arch", "pi", "qf", "vf"}
_COUNTS |= {
    name
    for algorithm in ALGORITHMS.values()
    for name, parameter in inspect.signature(algorithm).parameters.items()
    if re.search(r"\bint\b", str(parameter.annotation))
}


def known_keys(algorithm: Any) -> list[str]:
    return [
        *(name for name in inspect.signature(algorithm).parameters if name not in _FLAGS),
        "n_timesteps",
        *_ZOO_KEYS,
    ]


def check_grouping(name: str, text: str) -> None:
    """20.000 and 20,000 are each twenty in one country and twenty thousand in another."""
    if name in _COUNTS and re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", text):
        digits = re.sub(r"\D", "", text)
        raise ValueError(f"`{name}: {text}` has a separator in a count. If you mean {digits}, write that")


def _plain(name: str, value: Any) -> Any:
    """Numbers typed as text become numbers, and counts such as 1e6 integers. Other floats stay floats."""
    if type(value) is dict:
        return {key: _plain(key, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_plain(name, item) for item in value)
    if isinstance(value, str):
        value = value.strip()
        check_grouping(name, value)
        if re.fullmatch(NUMBER, value):
            value = float(value) if re.search("[.eE]", value) else int(value)
        elif value != "none":  # Within kwargs, this is a common name of an option.
            value = _WORDS.get(value.lower(), value)
    if name in _COUNTS and isinstance(value, float) and value.is_integer():
        return int(value)
    # torch refuses betas of mixed types.
    return float(value) if name == "betas" and isinstance(value, int) else value


def _evaluate(name: str, value: Any) -> Any:
    """Run the texts that are Python, as the Zoo does with policy_kwargs: a config is code."""
    if type(value) is dict:
        return {key: _evaluate(str(key), item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if not (name in _CLASSES or name.endswith("_kwargs") or value.startswith(("(", "[", "{", "dict("))):
        return value
    try:
        value = eval(value, {**vars(utils), **vars(exp_manager), "torch": th, "step": "step", "episode": "episode"})
    except (NameError, SyntaxError, AttributeError, TypeError) as error:
        raise ValueError(f"Cannot read `{name}: {value}`: {error}") from error
    return value if name in _FOREIGN else _plain(name, value)


def _schedule(name: str, text: str) -> Any:
    if not re.fullmatch(f"lin_{NUMBER}", text):
        raise ValueError(f"`{name}` must be a number, or a linear schedule such as lin_0.01, not {text!r}")
    return text if name in _ZOO_SCHEDULES else utils.SimpleLinearSchedule(float(text.removeprefix("lin_")))


def clean(algorithm: Any, hyperparams: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The hyperparameters to train with, and those to save: plain values, which ``enjoy`` can read back."""
    for key in hyperparams.keys() & _FLAGS:
        raise ValueError(f"`{key}` is not a hyperparameter: set it with {_FLAGS[key]}")
    check_keys(f"{algorithm.__name__}'s hyperparameters", hyperparams, known_keys(algorithm))
    plain: dict[str, Any] = {"policy": "auto", "n_timesteps": 100_000}
    for key, value in hyperparams.items():
        if isinstance(value, str) and value == "none":
            value = None
        if key == "env_kwargs" and isinstance(value, str):
            value = _evaluate(key, value)
        elif key not in _FOREIGN:
            value = _plain(key, value)
        # The Zoo trains with an empty `frame_stack` or `env_kwargs`, but then cannot enjoy.
        if value is not None or key not in _ZOO_KEYS:
            plain[key] = value
    usable = {key: value if key in _FOREIGN else _evaluate(key, value) for key, value in plain.items()}
    for key, value in usable.items():
        if key in (*algorithm.schedules, "inverse_temperature") and isinstance(value, str):
            usable[key] = _schedule(key, value)
        elif key in _ZOO_SCHEDULES:
            check_number(key, value)
        elif key in ("n_envs", "frame_stack"):
            check_count(key, value)
        elif key == "normalize" and not isinstance(value, dict):
            check_flag(key, value)
        elif key.endswith("_kwargs") and not isinstance(value, dict | None):
            raise ValueError(f"`{key}` must hold `key: value` pairs, not {value!r}")
    check_number("n_timesteps", usable["n_timesteps"], 1)
    if not (isinstance(usable["policy"], str) and re.fullmatch(r"\w+(\.\w+)*", usable["policy"])):
        raise ValueError(f"`policy` must be a name such as MlpPolicy or my_module.MyPolicy, not {usable['policy']!r}")
    return usable, plain

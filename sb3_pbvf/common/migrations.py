"""Brings models of released formats up to the present one. The values here are history, and never change."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

# Format 1 held only the arguments that the user gave. These were the defaults of all else.
_POLICY = {
    "activation_fn": nn.Tanh,
    "init_gain": 1.0,
    "stochastic": False,
    "distribution": None,
    "log_std_init": -0.5,
    "n_components": 2,
    "inverse_temperature": 1.0,
    "squash_output": True,
    "normalize_observations": True,
    "normalize_images": True,
    "optimizer_class": th.optim.Adam,
    "optimizer_kwargs": None,
}
_CLASS_ATTRIBUTES = {
    "net_arch": "default_net_arch",
    "features_extractor_class": "default_extractor",
    "features_extractor_kwargs": "default_extractor_kwargs",
}
_POLICY_CLASSES = {
    "ThetaPolicy": ([64, 64], FlattenExtractor, {}),
    "MlpPolicy": ([64, 64], FlattenExtractor, {}),
    "LinearPolicy": ([], FlattenExtractor, {}),
    "CnnPolicy": ([], NatureCNN, {"features_dim": 64}),
    "MultiInputPolicy": ([64, 64], CombinedExtractor, {"cnn_output_dim": 64}),
}
_MLP = {"net_arch": [64, 64], "layer_norm": False, "normalize_targets": True, "theta_decay": 0.0}
_PROCESS = {"favour_best": True, "read_starts": True, "read_visits": False}
_TEMPORAL_DIFFERENCE = {
    "policy_kwargs": {"activation_fn": nn.ReLU},
    "critic_kwargs": {
        "net_arch": [128, 128],
        "activation_fn": nn.SiLU,
        "layer_norm": True,
        "normalize_targets": True,
        "theta_decay": 3.0,
        "theta_gain": 0.01,
        "weight_decay": 0.03,
        "soap": True,
        "forecast_coef": 1.0,
    },
    "buffer_size": {"count": 1_000_000, "bytes": 2e9},
    "transitions_per_step": 3.6,
}
_ALGORITHMS: dict[str, dict[str, Any]] = {
    "REINFORCE": {"policy_kwargs": {"stochastic": True}, "critic_kwargs": _MLP | {"activation_fn": nn.ReLU}},
    "PSSVF": {
        "policy_kwargs": {"init_gain": 2.4},
        "critic_kwargs": {
            "flat": _PROCESS | {"length_scale": 3.2, "noise": 0.05},
            "probing": _PROCESS | {"length_scale": 4.2, "noise": 0.025},
            "neural": _MLP | {"activation_fn": nn.SiLU},
        },
        "encoding": {"linear": "flat", "deep": "probing", "history": "probing"},
        "history": {"probes": 4, "two_scales": False},
        "buffer_size": {"count": 1024, "bytes": 32e6},
        "n_episodes": {"steps": 200, "most": 16},
    },
    "PSVF": _TEMPORAL_DIFFERENCE,
    "PAVF": _TEMPORAL_DIFFERENCE,
    "StochasticPAVF": _TEMPORAL_DIFFERENCE | {"policy_kwargs": {"activation_fn": nn.ReLU, "stochastic": True}},
}


def _ancestor(cls: type, names: Any) -> type | None:
    return next((own for own in cls.__mro__ if own.__name__ in names and own.__module__.startswith("sb3_pbvf.")), None)


def _from_format_1(model: Any) -> None:
    algorithm, shipped = _ancestor(type(model), _ALGORITHMS), _ancestor(model.policy_class, _POLICY_CLASSES)
    # A user's own algorithm or policy class goes on supplying the defaults that it defines.
    defaults = _ALGORITHMS[algorithm.__name__] if algorithm else type(model).defaults
    assert shipped is not None
    policy_kwargs = dict(_POLICY)
    for (name, attribute), value in zip(_CLASS_ATTRIBUTES.items(), _POLICY_CLASSES[shipped.__name__], strict=True):
        if getattr(model.policy_class, attribute) is getattr(shipped, attribute):
            policy_kwargs[name] = value
    if model.policy_kwargs.get("features_extractor_class"):
        policy_kwargs.pop("features_extractor_kwargs", None)
    model.defaults = defaults | {"policy_kwargs": policy_kwargs | defaults["policy_kwargs"]}
    if "transitions_per_step" in defaults:
        model.critic_type = "neural"
    model._critic_gamma, model._theta_checksum = getattr(model, "gamma", None), None


def migrate(model: Any, version: int) -> None:
    """Complete the attributes of a model that has just been read from a checkpoint of this format."""
    if version < 2:
        _from_format_1(model)


def migrate_arrays(archive: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Saved experience under today's names. Under NumPy 2.0 and 2.1, format 1 also stored an argument of ``savez``."""
    renamed = {"rows": "obs", "next_rows": "next_obs", "draws": "policy_ids"}
    return {renamed.get(name, name): archive[name] for name in archive if name != "allow_pickle"}

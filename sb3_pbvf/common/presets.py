"""The published settings, for the ``paper()`` presets."""

from typing import Any

from torch import nn

START_STATE: dict[str, Any] = {
    "learning_rate": 1e-3,
    "delta_std": 1.0,
    "scale_noise": False,
    "mirrored": False,
    "episodes_per_start": 1,
    "bias_warmup": 0,
    "normalize_step": False,
    "n_episodes": 1,
    "actor_steps": 10,
    "critic_type": "neural",
    "encoding": "flat",
    "buffer_size": 100_000,
    "critic_learning_rate": 1e-3,
    "gradient_steps": 10,
    "batch_size": 16,
    "policy_kwargs": {"init_gain": 1.0},
}

#: What PSVF and PAVF have in common.
TEMPORAL_DIFFERENCE: dict[str, Any] = {
    "learning_rate": 1e-3,
    "delta_std": 1.0,
    "scale_noise": False,
    "resample_freq": None,
    "relabel_std": None,
    "encoding": "flat",
    "buffer_size": 100_000,
    "learning_starts": 128,
    "batch_size": 128,
    "actor_batch_size": 10_000,
    "train_freq": 50,
    "gradient_steps": 5,
    "policy_delay": 5,
    "n_steps": 1,
    "tau": 1.0,
    "target_update_interval": 1,
    "saturation_coef": 0.0,
    "policy_kwargs": {"activation_fn": nn.Tanh},
    "critic_kwargs": {
        "net_arch": [512, 512],
        "activation_fn": nn.ReLU,
        "layer_norm": False,
        "normalize_targets": False,
        "theta_decay": 0.0,
        "theta_gain": 1.0,
        "weight_decay": 0.0,
        "soap": False,
        "forecast_coef": 0.0,
    },
}


def with_overrides(preset: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A preset's arguments with the user's on top; dicts of arguments are merged key by key."""
    merged = preset | overrides
    for name in "policy_kwargs", "critic_kwargs":
        if isinstance(own := overrides.get(name) or {}, dict):
            merged[name] = preset.get(name, {}) | own
    return merged

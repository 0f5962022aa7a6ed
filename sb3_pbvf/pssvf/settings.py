"""PSSVF's default and published settings."""

from typing import Any

from torch import nn

#: What the arguments that a user leaves open stand for. docs/pssvf.md gives the reasons.
DEFAULTS: dict[str, Any] = {
    "policy_kwargs": {"init_gain": 1.4},
    "critic_kwargs": {
        "flat": {"length_scale": 3.2, "noise": 0.05, "favour_best": True, "read_starts": True, "read_visits": False},
        "probing": {"length_scale": 2.8, "noise": 0.12, "favour_best": True, "read_starts": True, "read_visits": True},
        "neural": {
            "net_arch": [64, 64],
            "activation_fn": nn.SiLU,
            "layer_norm": False,
            "normalize_targets": True,
            "theta_decay": 0.0,
        },
    },
    "encoding": {"linear": "probing", "deep": "probing", "history": "probing"},
    # The whole history visits more states than a window does, so its critic has this many times the probing states.
    "history": {"probes": 2, "two_scales": True},
    "buffer_size": {"count": 1024, "bytes": 32e6},
    # Short episodes are gathered until they amount to this much, so that updates never outweigh the environment.
    "n_episodes": {"steps": 200, "most": 16},
}

#: For CartPole.
PAPER: dict[str, Any] = {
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
    "critic_kwargs": {"net_arch": [64, 64], "activation_fn": nn.ReLU, "normalize_targets": False},
}

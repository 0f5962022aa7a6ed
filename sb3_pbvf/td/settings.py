"""The default and the published settings that PSVF and the PAVFs share."""

from typing import Any

from torch import nn

#: What the arguments that a user leaves open stand for. docs/temporal-difference.md gives the reasons.
DEFAULTS: dict[str, Any] = {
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
    "successor_kwargs": {
        "net_arch": [128, 128],
        "activation_fn": nn.SiLU,
        "weight_decay": 0.03,
        "horizon": 3,
        "smoothing": 0.3,
    },
    "buffer_size": {"count": 1_000_000, "bytes": 2e9},
    # 12 steps of the critic per 50 transitions.
    "transitions_per_step": 4.2,
}
RELABEL_STD = 0.2

#: What the published PSVF and PAVF have in common.
PAPER: dict[str, Any] = {
    "critic_type": "neural",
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
    "critic_kwargs": {"net_arch": [512, 512], "activation_fn": nn.ReLU, "theta_gain": 1.0}
    | dict.fromkeys(("layer_norm", "normalize_targets", "soap"), False)
    | dict.fromkeys(("theta_decay", "weight_decay", "forecast_coef"), 0.0),
}

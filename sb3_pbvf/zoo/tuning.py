"""Optuna search spaces for the Zoo's ``-optimize``."""

from collections.abc import Callable
from typing import Any

# A pair is a range, searched on a log scale; a list holds choices. Each contains the default.
Space = dict[str, tuple[float, float] | list[Any]]

_TEMPORAL_DIFFERENCE: Space = {
    "learning_rate": (1e-4, 5e-3),
    "critic_learning_rate": (3e-4, 1e-2),
    "delta_std": (0.1, 1.0),
    "gamma": [0.95, 0.98, 0.99, 0.995, 0.999],
    "n_steps": [1, 3, 5, 10],
    "resample_freq": [25, 50, 200],
    "batch_size": [64, 128, 256, 512],
    "tau": (0.01, 0.2),
}

SPACES: dict[str, Space] = {
    "reinforce": {
        "learning_rate": (3e-4, 5e-2),
        "n_episodes": [2, 4, 8, 16, 32],
        "gamma": [0.95, 0.98, 0.99, 0.995, 1.0],
        "discount_gradient": [False, True],
        "baseline": ["mean", "optimal", "value"],
    },
    "pssvf": {"learning_rate": (0.03, 0.5), "bias_warmup": [0, 220], "window": [64, 128, 256, 512]},
    "psvf": {**_TEMPORAL_DIFFERENCE, "action_std": (0.02, 0.4)},
    "pavf": {**_TEMPORAL_DIFFERENCE, "action_std": (0.02, 0.4)},
    "spavf": _TEMPORAL_DIFFERENCE,
}


def sampler(space: Space) -> Callable[..., dict[str, Any]]:
    def sample(trial: Any, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
        return {
            name: trial.suggest_categorical(name, values)
            if isinstance(values, list)
            else trial.suggest_float(name, *values, log=True)
            for name, values in space.items()
        }

    return sample

"""Lets one formula serve NumPy, which steps environments faster, and torch, which differentiates."""

from typing import Any

import numpy as np
import torch as th

# A NumPy array or a tensor; the result is of the same kind as the input.
Array = Any


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else th


def like(constant: np.ndarray, x: Array) -> Array:
    """``constant``, ready to be combined with ``x``."""
    return constant if isinstance(x, np.ndarray) else th.as_tensor(constant, device=x.device)


def cast(x: Array, dtype: Any) -> Array:
    """To a NumPy dtype, or its torch equal."""
    return x.astype(dtype, copy=False) if isinstance(x, np.ndarray) else x.to(getattr(th, np.dtype(dtype).name))


def clip(x: Array, low: np.ndarray, high: np.ndarray) -> Array:
    if isinstance(x, np.ndarray):
        # Faster than np.clip, and turns NaN into a bound, so that an environment never receives one.
        return np.fmin(np.fmax(x, low), high)
    return x.clamp(like(low, x), like(high, x))


def to_numpy(x: th.Tensor) -> np.ndarray:
    return x.numpy(force=True)

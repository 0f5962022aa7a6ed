"""PSSVF's targets, loss and gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch import Tensor

# Just above the highest centred rank, 1/2. The nearer it is, the further the best episodes stand out.
_RANK_CEILING = 0.52


def discounted_return(rewards: np.ndarray, gamma: float, first_step: int = 0) -> float:
    """G = Σₜ γᵗ rₜ, for rewards (steps,) that begin at t = ``first_step``. It is the critic's target."""
    return float(rewards @ gamma ** np.arange(first_step, first_step + len(rewards)))


def discounted_length(n_steps: Any, gamma: float) -> Any:
    """Σₜ γᵗ over so many steps: the return that a reward of one per step gives."""
    return n_steps if gamma == 1 else (1 - gamma**n_steps) / (1 - gamma)


def value_loss(values: Tensor, returns: Tensor) -> Tensor:
    """L = E[(V(θ̃) − G)²]. Both are (episodes, outputs)."""
    return th.nn.functional.mse_loss(values, returns)


def value_gradient(encode: Callable[[Tensor], Tensor], gradient: Callable[[Tensor], Tensor], thetas: Tensor) -> Tensor:
    """∇θ V(θ) = ∇e V(e) · ∇θ e(θ), for thetas (policies, parameters), given e(θ) and ∇e V (policies, features)."""
    thetas = thetas.detach().requires_grad_()
    encodings = encode(thetas)
    outer = gradient(encodings.detach())
    return outer if encodings is thetas else th.autograd.grad(encodings, thetas, outer)[0]


def centred_ranks(returns: np.ndarray) -> np.ndarray:
    """q = the quantile of each return − 1/2, (episodes,). Equal returns share a rank, and all equal give exactly 0."""
    ordered = np.sort(returns)
    return (ordered.searchsorted(returns, "left") + ordered.searchsorted(returns, "right")) / (2 * len(returns)) - 0.5


def rank_utilities(ranks: np.ndarray) -> np.ndarray:
    """u = −log(1 − q / 0.52), which spreads the best of the centred ranks q furthest apart."""
    return -np.log1p(-ranks / _RANK_CEILING)


def step_length(learning_rate: float, delta_std: float, n_episodes: int) -> float:
    """α σ √(n / 2): n new episodes earn a longer step than a pair does, as the error of a mean falls with its root."""
    return learning_rate * delta_std * max(n_episodes / 2, 1) ** 0.5

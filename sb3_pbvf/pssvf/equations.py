"""PSSVF's targets, loss and gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch import Tensor

# Just above the highest centred rank, 1/2. The nearer it is, the further the best episodes stand out.
_RANK_CEILING = 0.54
# The steps that episodes earn grow a little slower than their number, since all were drawn at one centre.
# Beyond so many, the centre would leave the region that the critic has seen.
_MERGING_EXPONENT, _MOST_UPDATES = 0.8, 3


def discounted_return(rewards: np.ndarray, gamma: float, first_step: int = 0) -> float:
    """G = Σₜ γᵗ rₜ, for rewards (steps,) that begin at t = ``first_step``. It is the critic's target."""
    discounts = np.ones(len(rewards)) if gamma == 1 else gamma ** np.arange(first_step, first_step + len(rewards))
    return float(rewards @ discounts)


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


def group_ranks(returns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The centred rank of each return within its group. Both are (episodes,)."""
    is_mate = groups[:, None] == groups
    return (np.sign(returns[:, None] - returns) * is_mate).sum(1) / (2 * is_mate.sum(1))


def rank_utilities(ranks: np.ndarray) -> np.ndarray:
    """u = −log(1 − q / 0.54), which spreads the best of the centred ranks q furthest apart."""
    return -np.log1p(-ranks / _RANK_CEILING)


def within_groups(returns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each return minus the mean of its group. Both are (episodes,)."""
    index = np.unique(groups, return_inverse=True)[1]
    # Measured from a member, equal returns differ by exactly zero.
    members = np.zeros(index.max() + 1)
    members[index] = returns
    returns = returns - members[index]
    return returns - (np.bincount(index, returns) / np.bincount(index))[index]


def novelties(states: np.ndarray, visited: np.ndarray) -> np.ndarray:
    """maxₜ ‖(sₜ − μ) / σ‖² for each episode of ``states``, under ``visited``. Both are (episodes, steps, size)."""
    variance = visited.var((0, 1), dtype=float)
    return (np.square(states - visited.mean((0, 1), dtype=float)) / np.where(variance, variance, 1)).sum(2).max(1)


def step_length(learning_rate: float, delta_std: float, n_episodes: float) -> float:
    """α σ √(n / 2): n new episodes earn a longer step than a pair does, as the error of a mean falls with its root."""
    return learning_rate * delta_std * max(n_episodes / 2, 1) ** 0.5


def merged_updates(n_episodes: int, n_alone: int) -> float:
    """How many updates ``n_episodes`` that ran around one centre stand for, if ``n_alone`` earn one."""
    return min(max(n_episodes / n_alone, 1) ** _MERGING_EXPONENT, _MOST_UPDATES)

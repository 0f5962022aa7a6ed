"""The equations of REINFORCE, as pure functions of a batch of whole episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_pbvf.policies import ThetaPolicy


class Trajectory(NamedTuple):
    """One whole episode, a row per step."""

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


def step_returns(rewards: np.ndarray, gamma: float, reward_to_go: bool) -> np.ndarray:
    """For each step, G_t = Σ_{k≥t} γ^(k−t) r_k, or the whole trajectory's G_0."""
    returns, running = [], 0.0
    for reward in reversed(rewards.tolist()):
        running = reward + gamma * running
        returns.append(running)
    return np.array(returns[::-1]) if reward_to_go else np.full(len(rewards), running)


def mean_baselines(returns: Sequence[np.ndarray], per_step: bool) -> list[np.ndarray]:
    """
    For each episode, the mean return of the others: including its own would shrink the gradient by (N−1)/N.

    With ``per_step``, the mean at each step is over the others that lasted that long, and is zero if none did.
    """
    if not per_step:
        total = sum(own[0] for own in returns)
        return [np.full(len(own), (total - own[0]) / max(len(returns) - 1, 1)) for own in returns]
    times = np.concatenate([np.arange(len(own)) for own in returns])
    totals, others = np.bincount(times, np.concatenate(returns)), np.maximum(np.bincount(times) - 1, 1)
    return [(totals[: len(own)] - own) / others[: len(own)] for own in returns]


def _sum_of_others(values: th.Tensor) -> th.Tensor:
    # Not the total less one's own, which leaves only rounding error when one's own dominates.
    zero = th.zeros_like(values[:1])
    return th.cat([zero, values[:-1].cumsum(0)]) + th.cat([values[1:].flip(0).cumsum(0).flip(0), zero])


def optimal_baselines(gradients: th.Tensor, scores: th.Tensor) -> th.Tensor:
    """
    The b, for each episode and parameter, that minimises the variance of u − b g, estimated from the other episodes.

    It is E[u g] / E[g²]; with whole-trajectory returns u = g G, which gives the textbook E[g² G] / E[g²].

    :param gradients: u, the estimates without a baseline (episodes, parameters).
    :param scores: g = ∇θ log π(τ) (episodes, parameters).
    """
    gradients, scores = gradients.double(), scores.double()
    return _sum_of_others(gradients * scores) / _sum_of_others(scores.square()).clamp_min(1e-300)


def episode_gradients(
    policy: ThetaPolicy, batch: Sequence[Trajectory], weightings: Sequence[np.ndarray], ent_coef: float = 0.0
) -> list[th.Tensor]:
    """
    Σ_t w_t ∇θ log π(a_t | s_t) for each episode, (episodes, parameters), under each weighting of the batch's steps.

    The first result also has ``ent_coef`` times the gradient of the summed entropies.
    """
    # Each piece of an episode runs its own copy of theta, so one backward pass gives every episode's gradient.
    # Pieces of the mean length keep the padding below half, however much the lengths differ.
    lengths = np.array([len(trajectory.rewards) for trajectory in batch])
    width, ends = int(np.ceil(lengths.mean())), lengths.cumsum()
    starts = np.concatenate([np.arange(end - length, end, width) for end, length in zip(ends, lengths, strict=True)])
    owners = ends.searchsorted(starts, "right")
    steps, last = starts[:, None] + np.arange(width), ends[owners, None] - 1
    is_real, steps = th.as_tensor(steps <= last, device=policy.device), np.minimum(steps, last)

    def pieces(values: np.ndarray) -> th.Tensor:
        return th.as_tensor(values[steps], device=policy.device)

    thetas = policy.theta.detach().expand(len(starts), -1).clone().requires_grad_()
    obs = pieces(np.concatenate([trajectory.obs for trajectory in batch]))
    distribution = policy.action_dist.distribution(policy.network.outputs(policy.current(thetas), obs))
    log_probs = distribution.log_prob(pieces(np.concatenate([trajectory.actions for trajectory in batch])))
    surrogates = [log_probs * pieces(weights).float() for weights in weightings]
    if ent_coef:
        surrogates[0] = surrogates[0] + ent_coef * policy.action_dist.entropy_surrogate(distribution, log_probs)
    index, results = th.as_tensor(owners, device=policy.device), []
    for surrogate in surrogates:
        (gradients,) = th.autograd.grad((surrogate * is_real).sum(), thetas, retain_graph=True)
        results.append(gradients.new_zeros(len(batch), thetas.shape[1]).index_add_(0, index, gradients))
    return results

"""REINFORCE's learned baseline."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.critics.base import NetworkCritic
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.reinforce.estimators import Trajectory

# Per update: a few passes over a typical batch, at a small share of the time that collecting it takes.
_STEPS, _BATCH_SIZE = 10, 256
# How fast the mean reward and the scale of the targets follow the batches: over about ten of them.
_RATE = 0.1


class StateValue(NetworkCritic):
    """
    V(s, t), regressed on Monte Carlo returns. It reads the time because a time limit cuts returns short.

    The network learns only the difference from what the mean reward would bring at every step to the horizon. While
    all episodes fail alike, the baseline is then exact, and the policy does not wander on its errors.

    :param returns_of: Each step's return, from an episode's rewards.
    """

    horizon: th.Tensor
    mean_reward: th.Tensor

    def __init__(
        self, policy: ThetaPolicy, returns_of: Callable[[np.ndarray], np.ndarray], **network_kwargs: Any
    ) -> None:
        super().__init__(policy, None)
        self.returns_of = returns_of
        self.build(policy.layout.size + 1, 0, **network_kwargs)
        self.register_buffer("horizon", th.tensor(0))
        self.register_buffer("mean_reward", th.tensor(0.0, dtype=th.float64))
        self.to(policy.device)

    def _inputs(self, batch: Sequence[Trajectory]) -> th.Tensor:
        device = self.horizon.device
        obs = th.as_tensor(np.concatenate([trajectory.obs for trajectory in batch]), device=device)
        times = th.cat([th.arange(len(trajectory.obs), device=device) for trajectory in batch])
        return th.cat([self.policy.normalizer(obs), times[:, None] / self.horizon], 1).float()

    def _steady_returns(self, batch: Sequence[Trajectory]) -> np.ndarray:
        steady = self.returns_of(np.full(int(self.horizon), float(self.mean_reward)))
        return np.concatenate([steady.take(np.arange(len(trajectory.obs)), mode="clip") for trajectory in batch])

    @th.no_grad()
    def baselines(self, batch: Sequence[Trajectory]) -> np.ndarray:
        """For each step of the batch. Ask before ``fit``: a baseline fitted to these very returns would bias them."""
        return to_numpy(self.scale.to_values(self.network(self._inputs(batch))))[:, 0] + self._steady_returns(batch)

    def fit(self, batch: Sequence[Trajectory], rng: np.random.Generator) -> float:
        """Take a few steps towards the returns of the batch's steps, and give the last loss."""
        reward = np.concatenate([trajectory.rewards for trajectory in batch]).mean()
        self.mean_reward += (reward - float(self.mean_reward)) * (_RATE if self.horizon else 1)
        self.horizon.clamp_min_(max(len(trajectory.obs) for trajectory in batch))
        returns = np.concatenate([self.returns_of(own.rewards) for own in batch]) - self._steady_returns(batch)
        inputs, targets = self._inputs(batch), th.as_tensor(returns[:, None], device=self.horizon.device)
        self.rescale(targets, _RATE)
        targets = self.scale.standardise(targets)
        for picks in th.as_tensor(rng.integers(len(returns), size=(_STEPS, _BATCH_SIZE)), device=inputs.device):
            loss = nn.functional.mse_loss(self.network(inputs[picks]), targets[picks])
            self.descend(loss)
        return loss.item()

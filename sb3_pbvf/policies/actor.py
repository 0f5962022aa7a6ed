"""The rollout path: one theta per sub-environment, in NumPy."""

import numpy as np

from sb3_pbvf.policies.network import Network, Policies


class Actor:
    """Acts in all environments at once. The layer views are cut once, and new policies are written under them."""

    def __init__(self, network: Network, n_envs: int, rng: np.random.Generator, action_std: float = 0.0) -> None:
        self.network, self.head, self.rng, self.action_std = network, network.head, rng, action_std
        self.theta = np.zeros((n_envs, network.size), np.float32)
        self.mean, self.scale = np.zeros((2, n_envs, 1, network.layout.size))
        self.views = network.views(self.theta)

    def assign(self, index: int, policy: Policies) -> None:
        self.theta[index], self.mean[index], self.scale[index] = policy

    def act(self, rows: np.ndarray) -> np.ndarray:
        """Actions in the head's units, for one row per environment."""
        actions = self.head.sample(self.network.run(self.views, self.mean, self.scale, rows[:, None])[:, 0], self.rng)
        return actions + self.rng.normal(0, self.action_std, actions.shape) if self.action_std else actions

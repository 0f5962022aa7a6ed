"""The rollout path: one theta per sub-environment, in NumPy."""

import numpy as np

from sb3_pbvf.policies.network import Network, Policies, Views, rebase_layer


class Actor:
    """Acts in all environments at once. The layer views are cut once, and new policies are written under them."""

    def __init__(self, network: Network, n_envs: int, rng: np.random.Generator, action_std: float = 0.0) -> None:
        self.network, self.head, self.rng, self.action_std = network, network.head, rng, action_std
        self.stochastic, self.mode = self.head.stochastic, self.head.mode
        self.theta = np.zeros((n_envs, network.size), np.float32)
        self.mean, self.scale = np.zeros((2, n_envs, 1, network.layout.size))
        self.views = network.views(self.theta)
        # A dense first layer can read raw rows, which saves three of a step's dozen NumPy calls.
        self.reads_raw = network.extractor is None
        self.first = self.views.layers[0]
        self.raw_first = np.zeros(self.first[0].shape), np.zeros(self.first[1].shape)
        if self.reads_raw:
            self.views.layers[0] = self.raw_first
        # With one environment, a plain matrix product takes less than half the time of a batched one.
        self.is_batched = n_envs > 1 or not self.reads_raw
        if not self.is_batched:
            self.views = Views(None, [(weight[0], bias[0]) for weight, bias in self.views.layers], self.views.free[0])
        self.to_env = self.head.sender(exact=not action_std)

    def assign(self, index: int, policy: Policies) -> None:
        self.theta[index], self.mean[index], self.scale[index] = policy
        if self.reads_raw:
            weights, biases = self.raw_first
            weights[index], biases[index] = rebase_layer(self.first[0][index], self.first[1][index], policy, 0.0, 1.0)

    def act(self, rows: np.ndarray) -> np.ndarray:
        """Actions (environments, action size) in the head's units, for rows (environments, row size)."""
        if self.is_batched:
            rows = rows[:, None] if self.reads_raw else ((rows[:, None] - self.mean) * self.scale).astype(np.float32)
            outputs = self.network.run(self.views, rows)[:, 0]
        else:
            outputs = self.network.run(self.views, rows, np.ndarray.dot)
        actions = self.head.sample(outputs, self.rng) if self.stochastic else self.mode(outputs)
        return actions + self.rng.normal(0, self.action_std, actions.shape) if self.action_std else actions

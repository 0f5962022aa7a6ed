"""Two problems whose V and Q are known for every theta, as differentiable functions of theta."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pbvf.envs import LQR

GAMMA = 0.7
RAW_LINEAR = LQR.POLICY_KWARGS
# Indexed by state and action. The fourth outcome ends the episode.
TRANSITIONS = th.tensor(
    [
        [[0.9, 0.1, 0, 0], [0.1, 0.9, 0, 0]],
        [[0.8, 0.2, 0, 0], [0, 0.1, 0.9, 0]],
        [[0.2, 0, 0.2, 0.6], [0, 0.1, 0.9, 0]],
    ],
    dtype=th.float64,
)
REWARDS = th.tensor([[0.2, 0.0], [0.0, -0.2], [0.0, 1.0]], dtype=th.float64)


class Chain(gym.Env):
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def __init__(self, transitions=TRANSITIONS, rewards=REWARDS):
        self.transitions, self.rewards = transitions, rewards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(3)), 0
        return self.state, {}

    def step(self, action):
        reward = float(self.rewards[self.state, action])
        outcome = int(self.np_random.choice(4, p=self.transitions[self.state, action].numpy()))
        self.state, self.time = outcome % 3, self.time + 1
        return self.state, reward, outcome == 3, self.time == 4, {}


def chain_values(theta, transitions=TRANSITIONS, rewards=REWARDS):
    """V (states,) and Q (states, actions) of a linear softmax policy on one-hot states."""
    probabilities = (theta[:6].view(3, 2) + theta[6:]).double().softmax(1)
    moves = th.einsum("sa,sat->st", probabilities, transitions[..., :3])
    v = th.linalg.solve(th.eye(3) - GAMMA * moves, (probabilities * rewards).sum(1))
    return v, rewards + GAMMA * transitions[..., :3] @ v


def lqr_v(theta, states, state_noise=0.0, variance=0.0):
    """
    Of a = w s + b + noise, for theta (w, b) or (w, b, log σ), where no state is clipped.

    :param state_noise: The variance that each step adds to the state. ``variance`` is that of the first state.
    """
    w, b, *log_std = theta.double()
    noise = (2 * log_std[0]).exp() if log_std else 0.0
    mean, total = states.double(), 0.0
    for t in range(70):
        total = total - GAMMA**t * (mean**2 + (w * mean + b) ** 2 + (1 + w**2) * variance + noise)
        mean, variance = (1 + w) * mean + b, (1 + w) ** 2 * variance + noise + state_noise
    return total


def lqr_q(theta, states, actions, state_noise=0.0):
    return -(states**2) - actions**2 + GAMMA * lqr_v(theta, states + actions, state_noise, state_noise)


class NoisyLQR(LQR):
    """Each step adds Gaussian noise to the state."""

    NOISE = 0.3

    def step(self, action):
        _, reward, *rest = super().step(action)
        self.state = float(np.clip(self.state + self.NOISE * self.np_random.normal(), -2, 2))
        return np.float32([self.state]), reward, *rest


def random_tables(seed):
    """Transitions and rewards for ``Chain`` and ``chain_values``."""
    rng = np.random.default_rng(seed)
    return th.tensor(rng.dirichlet([0.5, 0.5, 0.5, 0.1], (3, 2))), th.tensor(rng.normal(size=(3, 2)))

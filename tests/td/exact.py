"""Two problems whose V and Q are known for every theta, as differentiable functions of theta."""

import gymnasium as gym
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

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(3)), 0
        return self.state, {}

    def step(self, action):
        reward = float(REWARDS[self.state, action])
        outcome = int(self.np_random.choice(4, p=TRANSITIONS[self.state, action].numpy()))
        self.state, self.time = outcome % 3, self.time + 1
        return self.state, reward, outcome == 3, self.time == 4, {}


def chain_values(theta):
    """V (states,) and Q (states, actions) of a linear softmax policy on one-hot states."""
    probabilities = (theta[:6].view(3, 2) + theta[6:]).double().softmax(1)
    moves = th.einsum("sa,sat->st", probabilities, TRANSITIONS[..., :3])
    v = th.linalg.solve(th.eye(3) - GAMMA * moves, (probabilities * REWARDS).sum(1))
    return v, REWARDS + GAMMA * TRANSITIONS[..., :3] @ v


def lqr_v(theta, states):
    """Of a = w s + b + noise, for theta (w, b) or (w, b, log σ), where no state is clipped."""
    w, b, *log_std = theta.double()
    noise = (2 * log_std[0]).exp() if log_std else 0.0
    mean, variance, total = states.double(), 0.0, 0.0
    for t in range(70):
        total = total - GAMMA**t * (mean**2 + (w * mean + b) ** 2 + (1 + w**2) * variance + noise)
        mean, variance = (1 + w) * mean + b, (1 + w) ** 2 * variance + noise
    return total


def lqr_q(theta, states, actions):
    return -(states**2) - actions**2 + GAMMA * lqr_v(theta, states + actions)

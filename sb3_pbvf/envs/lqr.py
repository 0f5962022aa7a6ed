"""A one-dimensional linear-quadratic regulator, whose optimum is known."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class LQR(gym.Env):
    """
    s′ = s + a, clipped to ±2, with reward −s² − a², from s = 1, for 50 steps.

    The best policy a = w s + b has w = −0.618 and b = 0, and returns −1.618. For theta to be (w, b), use a
    ``LinearPolicy`` with ``policy_kwargs=LQR.POLICY_KWARGS``.
    """

    HORIZON, STATE_LIMIT, ACTION_LIMIT = 50, 2.0, 20.0
    POLICY_KWARGS: ClassVar[dict[str, Any]] = {"squash_output": False, "normalize_observations": False}

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-self.STATE_LIMIT, self.STATE_LIMIT, (1,), np.float32)
        self.action_space = spaces.Box(-self.ACTION_LIMIT, self.ACTION_LIMIT, (1,), np.float32)
        self.state, self.time = 1.0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = 1.0, 0
        return np.array([self.state], np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        push = float(action[0])
        reward = -(self.state**2) - push**2
        self.state = min(max(self.state + push, -self.STATE_LIMIT), self.STATE_LIMIT)
        self.time += 1
        return np.array([self.state], np.float32), reward, False, self.time >= self.HORIZON, {}

    @classmethod
    def returns(cls, thetas: np.ndarray) -> np.ndarray:
        """The exact returns of policies (..., 2), each given as (w, b)."""
        state, total = np.ones(thetas.shape[:-1]), np.zeros(thetas.shape[:-1])
        for _ in range(cls.HORIZON):
            action = np.clip(thetas[..., 0] * state + thetas[..., 1], -cls.ACTION_LIMIT, cls.ACTION_LIMIT)
            total -= state**2 + action**2
            state = np.clip(state + action, -cls.STATE_LIMIT, cls.STATE_LIMIT)
        return total

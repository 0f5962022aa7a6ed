"""Goals to reach: past a trap, and with precision."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Pit(gym.Env):
    """
    A 4x4 grid on which each step costs 1, for up to 30 steps. The goal, six steps away, pays 20.

    A pit beside the start ends the episode at once, which beats any path that misses the goal.
    """

    SIDE, PIT, GOAL, PRIZE, HORIZON = 4, 4, 15, 20, 30
    #: Left, down, right and up, as rows and columns.
    MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Discrete(self.SIDE**2), spaces.Discrete(len(self.MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cell, self.time = 0, 0
        return self.cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        moved = zip(divmod(self.cell, self.SIDE), self.MOVES[action], strict=True)
        row, column = (min(max(place + move, 0), self.SIDE - 1) for place, move in moved)
        self.cell, self.time = row * self.SIDE + column, self.time + 1
        reward = self.PRIZE * (self.cell == self.GOAL) - 1.0
        return self.cell, reward, self.cell in (self.PIT, self.GOAL), self.time >= self.HORIZON, {}


class Docking(gym.Env):
    """
    Move to a goal 0.5 m away, by up to 0.1 m along each axis in each of 20 steps.

    The reward is −log₁₀(1 + distance / 1 mm), so every tenfold gain in precision is worth about the same. Distance is
    the larger of the two axes' gaps.
    """

    DISTANCE, STRIDE, PRECISION, HORIZON = 0.5, 0.1, 0.001, 20

    def __init__(self) -> None:
        self.observation_space = spaces.Dict({key: spaces.Box(-3, 3, (2,), np.float32) for key in ("goal", "position")})
        self.action_space = spaces.Box(-self.STRIDE, self.STRIDE, (2,), np.float32)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"goal": self.goal.astype(np.float32), "position": self.position.astype(np.float32)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.position, direction = self.np_random.uniform(-0.5, 0.5, 2), self.np_random.normal(size=2)
        self.goal, self.time = self.position + self.DISTANCE * direction / np.abs(direction).max(), 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.position = self.position + np.minimum(np.maximum(action, -self.STRIDE), self.STRIDE)
        self.time += 1
        reward = -math.log10(1 + np.abs(self.goal - self.position).max() / self.PRECISION)
        return self._observe(), reward, False, self.time >= self.HORIZON, {}

"""Noisy returns, whose usual value and expected value favour different actions."""

import numpy as np
from gymnasium import spaces

from sb3_pbvf.envs.rounds import Rounds


class Gamble(Rounds):
    """
    One choice between nothing and a gamble, which pays ``rare`` one time in ten and ``usual`` otherwise.

    The observation is the action that takes the gamble, so that no constant policy is right by luck.
    """

    ROUNDS, CHANCE = 1, 0.1

    def __init__(self, usual: float = 1, rare: float = -100) -> None:
        self.usual, self.rare = usual, rare
        self.observation_space, self.action_space = spaces.Discrete(2), spaces.Discrete(2)

    def draw(self) -> int:
        self.gamble = int(self.np_random.random() < 0.5)
        return self.gamble

    def pay(self, action: int) -> float:
        prize = self.rare if self.np_random.random() < self.CHANCE else self.usual
        return prize if action == self.gamble else 0


class Overdrive(Rounds):
    """A machine earns its speed, from 0 to 3. With a chance of 0.002 (speed × load)⁴ it breaks, which costs 125."""

    HAZARD, REPAIR, TOP_SPEED = 0.002, 125, 3

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0.5, 1.5, (1,), np.float32)
        self.action_space = spaces.Box(0, self.TOP_SPEED, (1,), np.float32)

    def draw(self) -> np.ndarray:
        self.load = self.np_random.uniform(0.5, 1.5)
        return np.array([self.load], np.float32)

    def pay(self, action: np.ndarray) -> float:
        speed = min(max(float(action[0]), 0), self.TOP_SPEED)
        return speed - self.REPAIR * (self.np_random.random() < self.HAZARD * (speed * self.load) ** 4)


class Newsvendor(Rounds):
    """Buy up to 1,000 papers at 1 each, and sell them at 5. Demand is exponential, and its mean is observed."""

    PRICE, LARGEST_ORDER = 5, 1000

    def __init__(self) -> None:
        self.observation_space = spaces.Box(50, 150, (1,), np.float32)
        self.action_space = spaces.Box(0, self.LARGEST_ORDER, (1,), np.float32)

    def draw(self) -> np.ndarray:
        self.forecast = self.np_random.uniform(50, 150)
        return np.array([self.forecast], np.float32)

    def pay(self, action: np.ndarray) -> float:
        order = min(max(float(action[0]), 0), self.LARGEST_ORDER)
        return self.PRICE * min(order, self.np_random.exponential(self.forecast)) - order

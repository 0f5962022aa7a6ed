"""Awkward inputs: irrelevant, rare, and of mixed spaces."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pbvf.envs.rounds import Rounds


class Distractors(gym.ObservationWrapper):
    """
    Appends nine irrelevant inputs to a vector observation.

    Seven are noise, in sizes from 0.001 to 1,000. One is a constant with a jitter of 1e-6, and one is a flag that is
    set once in 1,000 steps.
    """

    SIZES = (1e-3, 1e-2, 0.1, 1, 10, 100, 1000)

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        size = spaces.flatdim(env.observation_space) + len(self.SIZES) + 2
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        noise = self.np_random.normal(size=len(self.SIZES)) * self.SIZES
        constant, flag = self.np_random.normal(1, 1e-6), self.np_random.random() < 0.001
        return np.concatenate([observation, noise, [constant, flag]], dtype=np.float32)


class Alarm(Rounds):
    """
    Following the sign of a signal pays 1, with action 0 or 1. One step in 50 an alarm rings: then action 2 pays 1,
    and the others cost 50. The observation is the signal, the alarm and four irrelevant inputs.
    """

    ROUNDS, CHANCE, FINE, STOP = 25, 0.02, 50, 2

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)
        self.action_space = spaces.Discrete(3)

    def draw(self) -> np.ndarray:
        obs = self.np_random.normal(size=6).astype(np.float32)
        obs[1] = self.np_random.random() < self.CHANCE
        self.answer = self.STOP if obs[1] else int(obs[0] > 0)
        return obs

    def pay(self, action: int) -> float:
        return 1 if action == self.answer else -self.FINE * (self.answer == self.STOP)


class Sorter(Rounds):
    """
    Send each parcel down its region's chute, and carry it by hand if it is fragile or over 20 kg. Each pays 1.

    The observation joins a Discrete, a MultiBinary (fragile, and an irrelevant label) and a Box; the action is
    MultiDiscrete.
    """

    REGIONS, HEAVY, HEAVIEST = 4, 20, 30

    def __init__(self) -> None:
        parts: dict[str, spaces.Space] = {
            "kilograms": spaces.Box(0, self.HEAVIEST, (1,), np.float32),
            "labels": spaces.MultiBinary(2),
            "region": spaces.Discrete(self.REGIONS),
        }
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.MultiDiscrete([self.REGIONS, 2])

    def draw(self) -> dict[str, Any]:
        kilograms = self.np_random.uniform(0, self.HEAVIEST, 1).astype(np.float32)
        labels = (self.np_random.random(2) < 0.25).astype(np.int8)
        self.region = int(self.np_random.integers(self.REGIONS))
        self.by_hand = int(labels[0] or kilograms[0] > self.HEAVY)
        return {"kilograms": kilograms, "labels": labels, "region": self.region}

    def pay(self, action: np.ndarray) -> float:
        return int(action[0] == self.region) + int(action[1] == self.by_hand)

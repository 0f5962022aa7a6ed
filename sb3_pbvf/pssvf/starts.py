"""Common random numbers for PSSVF's episodes."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


class GroupSeeds:
    """An endless series of seeds, each of which comes ``group_size`` times in a row."""

    def __init__(self, rng: np.random.Generator, group_size: int) -> None:
        self.rng, self.group_size = rng, group_size
        self.left: list[int] = []

    def draw(self) -> int:
        self.left = self.left or [int(self.rng.integers(2**31))] * self.group_size
        return self.left.pop()


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), th.get_rng_state().numpy()))


class SharedStarts:
    """
    Gives each group of episodes one seed, so that their returns differ by their policies and not by luck.

    The seed goes to the ``reset`` that the VecEnv calls anyway. So each episode is distributed as Gymnasium defines it.
    """

    def __init__(self, seeds: GroupSeeds) -> None:
        self.seeds: GroupSeeds | None = seeds
        self.is_checked = False

    @classmethod
    def of(cls, env: VecEnv, group_size: int) -> "SharedStarts | None":
        """None for other VecEnvs, whose resets are out of reach, and for generators that a seed would replace."""
        base = env.unwrapped
        if group_size == 1 or not isinstance(base, DummyVecEnv):
            return None
        generators = [own.np_random for own in base.envs]
        if any(type(generator) is not np.random.Generator for generator in generators):
            return None
        # The environment's own seed still decides every start.
        return cls(GroupSeeds(np.random.default_rng(generators[0].integers(2**63)), group_size))

    def __call__(self, reset: Callable[..., Any]) -> Any:
        if self.seeds is None:
            return reset()
        if self.is_checked:
            return reset(seed=self.seeds.draw())
        before, result = _global_generators(), reset(seed=self.seeds.draw())
        # Seeding a global generator twice alike would replay its draws to everything else that uses it.
        self.seeds, self.is_checked = self.seeds if _global_generators() == before else None, True
        return result

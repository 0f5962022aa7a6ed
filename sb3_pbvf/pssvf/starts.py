"""Common random numbers for PSSVF's episodes."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_pbvf.pssvf.groups import Groups


class GroupSeeds:
    """The seed of each next episode: its group's, or one of its own unless they ``share``."""

    def __init__(self, rng: np.random.Generator, groups: Groups, share: bool = True) -> None:
        self.rng, self.groups, self.share = rng, groups, share

    def draw(self) -> int:
        return self.groups.next_seed(self.rng) if self.share else int(self.rng.integers(2**31))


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
    def of(cls, env: VecEnv, groups: Groups) -> SharedStarts | None:
        """None for other VecEnvs, whose resets are out of reach, and for generators that a seed would replace."""
        base = env.unwrapped
        if not isinstance(base, DummyVecEnv):
            return None
        generators = [own.np_random for own in base.envs]
        if any(type(generator) is not np.random.Generator for generator in generators):
            return None
        # The environment's own seed still decides every start.
        return cls(GroupSeeds(np.random.default_rng(generators[0].integers(2**63)), groups))

    def __call__(self, reset: Callable[..., Any]) -> Any:
        if self.seeds is None:
            return reset()
        if self.is_checked:
            return reset(seed=self.seeds.draw())
        before, result = _global_generators(), reset(seed=self.seeds.draw())
        # Seeding a global generator twice alike would replay its draws to everything else that uses it.
        self.seeds, self.is_checked = self.seeds if _global_generators() == before else None, True
        return result

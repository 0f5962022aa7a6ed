"""Common random numbers for PSSVF's episodes."""

import itertools

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv


class SharedStarts:
    """
    Has every ``group_size`` episodes begin alike, so that their returns differ by their policies and not by luck.

    A VecEnv resets by itself and without a seed, so the generator that a reset will draw from is put in place when the
    episode before it begins. Environments that keep their randomness elsewhere are left as they are.
    """

    def __init__(self, env: VecEnv, group_size: int) -> None:
        self.env, self.group_size, self.entropy = env, group_size, None
        self.episodes = itertools.count(env.num_envs)
        if group_size > 1 and isinstance(env.unwrapped, (DummyVecEnv, SubprocVecEnv)):
            generators = env.get_attr("np_random")
            if all(type(generator) is np.random.Generator for generator in generators):
                # The environment's own seed still decides every start.
                self.entropy = int(generators[0].integers(2**63))
        for index in range(env.num_envs):
            self.prepare(index)

    def prepare(self, index: int) -> None:
        """Call when an episode has begun in sub-environment ``index``."""
        if self.entropy is not None:
            group = next(self.episodes) // self.group_size
            self.env.set_attr("np_random", np.random.default_rng([self.entropy, group]), index)

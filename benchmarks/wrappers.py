"""What third-party tasks need in order to be measured."""

from typing import Any

import gymnasium as gym
import numpy as np


class SeedEveryReset(gym.Wrapper):
    """Makes runs repeatable on an environment that draws fresh entropy whenever a reset has no seed."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.seeds = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is None:
            seed = int(self.seeds.integers(2**31, 2**32))
        else:
            self.seeds = np.random.default_rng(seed)
        return self.env.reset(seed=seed, options=options)

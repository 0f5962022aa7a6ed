"""Environments for the benchmark's tests, registered on import."""

import os

import gymnasium as gym

from tests.tasks import Cue


class Crashing(Cue):
    def step(self, action):
        os._exit(1)


gym.register("Cue-v0", Cue)
gym.register("Crashing-v0", Crashing)
gym.register("NaN-v0", Cue, kwargs={"reward_scale": float("nan")})

"""Small tasks whose optimum is known. Importing this registers each as ``pbvf/Name-v0``."""

import gymnasium as gym

from sb3_pbvf.envs.control import Cruise, LinearQuadratic, Oven, Plant, Stage
from sb3_pbvf.envs.goals import Docking, Pit
from sb3_pbvf.envs.inputs import Alarm, Distractors, Sorter
from sb3_pbvf.envs.lqr import LQR
from sb3_pbvf.envs.risk import Gamble, Newsvendor, Overdrive

__all__ = [
    "LQR",
    "Alarm",
    "Cruise",
    "Distractors",
    "Docking",
    "Gamble",
    "LinearQuadratic",
    "Newsvendor",
    "Oven",
    "Overdrive",
    "Pit",
    "Plant",
    "Sorter",
    "Stage",
]

for _task in LQR, Alarm, Cruise, Docking, Gamble, Newsvendor, Oven, Overdrive, Pit, Plant, Sorter, Stage:
    gym.register(f"pbvf/{_task.__name__}-v0", f"{_task.__module__}:{_task.__name__}")

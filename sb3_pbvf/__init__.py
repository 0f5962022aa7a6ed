"""Parameter-based value functions and REINFORCE for Stable-Baselines3."""

from sb3_pbvf.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy
from sb3_pbvf.pssvf import PSSVF
from sb3_pbvf.psvf import PSVF
from sb3_pbvf.pavf import PAVF, StochasticPAVF

__version__ = "0.1.0"

__all__ = ["PSSVF", "PSVF", "PAVF", "StochasticPAVF", "CnnPolicy", "LinearPolicy", "MlpPolicy", "MultiInputPolicy"]

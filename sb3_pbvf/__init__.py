"""Parameter-based value functions and REINFORCE for Stable-Baselines3."""

from sb3_pbvf.export import export_onnx, export_program
from sb3_pbvf.pavf import PAVF, StochasticPAVF
from sb3_pbvf.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy
from sb3_pbvf.pssvf import PSSVF, EpisodeWorkers
from sb3_pbvf.psvf import PSVF
from sb3_pbvf.reinforce import REINFORCE

__version__ = "0.1.0"

__all__ = [
    "PAVF",
    "PSSVF",
    "PSVF",
    "REINFORCE",
    "CnnPolicy",
    "EpisodeWorkers",
    "LinearPolicy",
    "MlpPolicy",
    "MultiInputPolicy",
    "StochasticPAVF",
    "export_onnx",
    "export_program",
]

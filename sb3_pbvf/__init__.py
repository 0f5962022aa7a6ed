"""Parameter-based value functions and REINFORCE for Stable-Baselines3."""

from sb3_pbvf.critics.encodings import Encoding, ProbingEncoding
from sb3_pbvf.export import export_onnx, export_program
from sb3_pbvf.pavf import PAVF, StochasticPAVF
from sb3_pbvf.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy
from sb3_pbvf.pssvf import PSSVF, EpisodeWorkers
from sb3_pbvf.pssvf.value import EpisodeCritic
from sb3_pbvf.psvf import PSVF
from sb3_pbvf.reinforce import REINFORCE
from sb3_pbvf.td.critic import TransitionCritic

__version__ = "0.2.0"

__all__ = [
    "PAVF",
    "PSSVF",
    "PSVF",
    "REINFORCE",
    "CnnPolicy",
    "Encoding",
    "EpisodeCritic",
    "EpisodeWorkers",
    "LinearPolicy",
    "MlpPolicy",
    "MultiInputPolicy",
    "ProbingEncoding",
    "StochasticPAVF",
    "TransitionCritic",
    "export_onnx",
    "export_program",
]

from sb3_pbvf.pssvf.pssvf import PSSVF
from sb3_pbvf.pssvf.workers import EpisodeWorkers

__all__ = ["PSSVF", "EpisodeWorkers"]

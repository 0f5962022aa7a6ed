from sb3_pbvf.pavf.pavf import PAVF
from sb3_pbvf.pavf.stochastic_pavf import StochasticPAVF

__all__ = ["PAVF", "StochasticPAVF"]

from sb3_pbvf.pssvf.pssvf import PSSVF

__all__ = ["PSSVF"]

from sb3_pbvf.psvf.psvf import PSVF

__all__ = ["PSVF"]

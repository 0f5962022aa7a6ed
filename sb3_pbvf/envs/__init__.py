from sb3_pbvf.envs.lqr import LQR

__all__ = ["LQR"]

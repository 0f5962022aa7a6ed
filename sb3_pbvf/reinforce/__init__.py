from sb3_pbvf.reinforce.reinforce import REINFORCE

__all__ = ["REINFORCE"]

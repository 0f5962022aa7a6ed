from torch import nn

from sb3_pbvf.policies.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy, ThetaPolicy

#: A policy's name or class, or a user's own module.
type PolicyLike = str | type[ThetaPolicy] | nn.Module

__all__ = ["CnnPolicy", "LinearPolicy", "MlpPolicy", "MultiInputPolicy", "PolicyLike", "ThetaPolicy"]

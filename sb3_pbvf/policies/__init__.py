from sb3_pbvf.policies.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy, ThetaPolicy

__all__ = ["CnnPolicy", "LinearPolicy", "MlpPolicy", "MultiInputPolicy", "ThetaPolicy"]

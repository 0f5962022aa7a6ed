"""The five algorithms in RL Zoo. Importing this imports the Zoo."""

from sb3_pbvf.zoo.registration import register

__all__ = ["register"]

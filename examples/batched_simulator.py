"""Train on Gymnasium's native vector CartPole, which steps all its copies in one call."""

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pbvf import PSSVF

if __name__ == "__main__":
    model = PSSVF("LinearPolicy", gym.make_vec("CartPole-v1", 128), seed=0).learn(500_000)
    print("Return:", evaluate_policy(model, model.get_env(), 128)[0])

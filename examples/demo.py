"""Train PSSVF on CartPole and print the evaluated return."""

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_pbvf import PSSVF

model = PSSVF("MlpPolicy", gym.make("CartPole-v1"), seed=0).learn(progress_bar=True)
mean, std = evaluate_policy(model, Monitor(gym.make("CartPole-v1")), n_eval_episodes=20)
print(f"Return over 20 episodes: {mean:.1f} +/- {std:.1f} (the most possible is 500)")

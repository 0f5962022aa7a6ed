"""Make a trained PPO agent spare its motor, by an objective that only a whole episode shows."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_pbvf import PSSVF


class PeakTorque(gym.Wrapper):
    """The last step also costs 100 for each newton metre of the episode's largest torque."""

    def reset(self, **kwargs):
        self.peak = 0.0
        return super().reset(**kwargs)

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.peak = max(self.peak, abs(float(action[0])))
        return obs, reward - 100 * self.peak * (terminated or truncated), terminated, truncated, info


def make_env():
    return Monitor(PeakTorque(gym.make("Pendulum-v1")))


if __name__ == "__main__":
    ppo = PPO("MlpPolicy", "Pendulum-v1", n_steps=500, batch_size=100, gamma=0.9, learning_rate=1e-3, device="cpu")
    model = PSSVF.from_model(ppo.learn(40_000), make_env(), seed=0)
    print("Before:", evaluate_policy(model, make_env())[0])
    print("After:", evaluate_policy(model.learn(50_000), make_env())[0])

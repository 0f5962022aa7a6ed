"""Rank a SAC run's checkpoints from its replay buffer alone, and learn a policy from that buffer."""

import copy

from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pbvf import PAVF

if __name__ == "__main__":
    sac, checkpoints = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=0), []
    for _ in range(4):
        sac.learn(1500, reset_num_timesteps=False)
        checkpoints.append(copy.deepcopy(sac.policy))

    model = PAVF("MlpPolicy", "Pendulum-v1", seed=0).learn_offline(sac.replay_buffer)
    for value, std in zip(*model.estimate_value(checkpoints, return_std=True), strict=True):
        print(f"Discounted value: {value:.0f} ± {std:.0f}")
    print("Learned offline:", evaluate_policy(model, model.get_env())[0])

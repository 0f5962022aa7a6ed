# Ours, the presets and the peers on seven tasks. Algorithms that update every few steps get shorter budgets.
seeds: 5
alive_bonus_offset: {Hopper-v5: -1, Ant-v5: -1}
blocks:
  - algorithms: &episodic [pssvf, pssvf-linear, pssvf-paper-linear, reinforce, ars-default, ars-zoo]
    envs:
      CartPole-v1: 20_000
      Acrobot-v1: 60_000
      MountainCarContinuous-v0: 50_000
      Swimmer-v5: 200_000
      Hopper-v5: 300_000
      HalfCheetah-v5: 300_000
  - algorithms: &stepwise [pavf, psvf, spavf, ppo]
    envs: &short
      CartPole-v1: 20_000
      Acrobot-v1: 20_000
      MountainCarContinuous-v0: 15_000
      Swimmer-v5: 20_000
      Hopper-v5: 50_000
      HalfCheetah-v5: 60_000
  - algorithms: [ddpg]
    envs: *short
    seeds: 3
  # Pendulum's return depends so much on the start that every evaluation needs the same ten.
  - {algorithms: *episodic, envs: {Pendulum-v1: 200_000}, episodes: 10}
  - {algorithms: *stepwise, envs: {Pendulum-v1: 20_000}, episodes: 10}
  - {algorithms: [ddpg], envs: {Pendulum-v1: 20_000}, episodes: 10, seeds: 3}
  # The published critics are 512x512, and the slowest of all.
  - algorithms: &published [pavf-paper-linear, psvf-paper-linear]
    envs: {CartPole-v1: 10_000, Acrobot-v1: 10_000, MountainCarContinuous-v0: 10_000, Swimmer-v5: 10_000,
      Hopper-v5: 10_000, HalfCheetah-v5: 10_000}
    evaluations: 5
  - {algorithms: *published, envs: {Pendulum-v1: 10_000}, evaluations: 5, episodes: 10}

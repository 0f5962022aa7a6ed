# About 4 hours on two cores. Algorithms that update every few steps get shorter budgets.
seeds: 5
alive_bonus_offset: {Hopper-v5: -1, Ant-v5: -1}
blocks:
  - algorithms: [pssvf, pssvf-linear, pssvf-paper-linear, reinforce, ars-default, ars-zoo]
    envs:
      CartPole-v1: 100_000
      Acrobot-v1: 100_000
      MountainCarContinuous-v0: 100_000
      Pendulum-v1: 200_000
      Swimmer-v5: 200_000
      Hopper-v5: 300_000
      HalfCheetah-v5: 300_000
  - algorithms: [pavf, psvf, spavf, ppo]
    envs: &short
      CartPole-v1: 30_000
      Acrobot-v1: 30_000
      MountainCarContinuous-v0: 20_000
      Pendulum-v1: 20_000
      Swimmer-v5: 60_000
      Hopper-v5: 60_000
      HalfCheetah-v5: 60_000
  - algorithms: [ddpg]
    envs: *short
    seeds: 3
  # The published critics are 512x512, and the slowest of all.
  - algorithms: [pavf-paper-linear, psvf-paper-linear]
    envs: {CartPole-v1: 20_000, Acrobot-v1: 20_000, MountainCarContinuous-v0: 20_000, Pendulum-v1: 20_000,
      Swimmer-v5: 20_000, Hopper-v5: 20_000, HalfCheetah-v5: 20_000}

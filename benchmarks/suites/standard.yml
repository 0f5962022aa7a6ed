# Ours, the presets and the peers on seven tasks. Algorithms that update every few steps get shorter budgets.
# Pendulum's return depends so much on the start that every evaluation there needs the same ten.
seeds: 5
alive_bonus_offset: {Hopper-v5: -1}
blocks:
  - algorithms: &episodic [pssvf, pssvf-linear, ars-default, ars-zoo, ars-tuned]
    envs: &long
      CartPole-v1: 20_000
      Acrobot-v1: 60_000
      MountainCarContinuous-v0: 50_000
      Swimmer-v5: 200_000
      Hopper-v5: 300_000
      HalfCheetah-v5: 300_000
  - {algorithms: *episodic, envs: {Pendulum-v1: 200_000}, episodes: 10}
  - algorithms: &references [pssvf-paper-linear, reinforce]
    envs: {<<: *long, Swimmer-v5: 100_000, Hopper-v5: 150_000, HalfCheetah-v5: 150_000}
    evaluations: 5
  - {algorithms: *references, envs: {Pendulum-v1: 100_000}, evaluations: 5, episodes: 10}

  - algorithms: [ddpg, ddpg-tuned]
    envs: &short
      CartPole-v1: 20_000
      Acrobot-v1: 20_000
      MountainCarContinuous-v0: 15_000
      Swimmer-v5: 20_000
      Hopper-v5: 50_000
      HalfCheetah-v5: 60_000
    seeds: 3
  - {algorithms: [ddpg, ddpg-tuned], envs: {Pendulum-v1: 20_000}, episodes: 10, seeds: 3}
  - {algorithms: [pavf], envs: {<<: *short, Hopper-v5: 100_000}}
  - {algorithms: [pavf], envs: {Pendulum-v1: 20_000}, episodes: 10}

  - algorithms: [psvf, spavf, ppo, ppo-tuned]
    envs: {CartPole-v1: 12_000, Acrobot-v1: 12_000, MountainCarContinuous-v0: 6_000, Swimmer-v5: 6_000,
      Hopper-v5: 24_000}
    evaluations: 4
  - {algorithms: [psvf, spavf], envs: {HalfCheetah-v5: 100_000}, evaluations: 10}
  - {algorithms: [ppo, ppo-tuned], envs: {HalfCheetah-v5: 30_000}, evaluations: 3}
  - {algorithms: [psvf, spavf, ppo, ppo-tuned], envs: {Pendulum-v1: 15_000}, evaluations: 5, episodes: 10}

  # The published critics are 512x512, and the slowest of all.
  - algorithms: &published [pavf-paper-linear, psvf-paper-linear]
    envs: {CartPole-v1: 6_000, Acrobot-v1: 6_000, MountainCarContinuous-v0: 6_000, Swimmer-v5: 6_000,
      Hopper-v5: 6_000, HalfCheetah-v5: 10_000}
    evaluations: 2
  - {algorithms: *published, envs: {Pendulum-v1: 6_000}, evaluations: 2, episodes: 10}

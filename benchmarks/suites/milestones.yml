# Each algorithm at the budget within which it is expected to solve a task. About 30 minutes on two cores.
seeds: 5
evaluations: 5
blocks:
  - algorithms: [pssvf, pssvf-linear]
    envs: {CartPole-v1: 20_000, MountainCarContinuous-v0: 50_000, Acrobot-v1: 60_000}
    final_episodes: 20
  - algorithms: [pssvf-paper-linear]
    envs: {CartPole-v1: 100_000}
  - algorithms: [reinforce]
    envs: {CartPole-v1: 100_000, Acrobot-v1: 300_000, InvertedPendulum-v5: 200_000}
  - algorithms: [pavf, pavf-classic]
    envs: {Pendulum-v1: 15_000}
    seeds: 3
    final_episodes: 100
  - algorithms: [pavf, pavf-classic]
    envs: {MountainCarContinuous-v0: 50_000}
    seeds: 3
  # Evaluated as in the standard suite, so that PAVF's runs serve both.
  - algorithms: [pavf, pavf-classic]
    envs: {HalfCheetah-v5: 60_000}
    evaluations: 20
  - algorithms: [psvf, spavf, spavf-classic]
    envs: {Pendulum-v1: 40_000}
    seeds: 3
    final_episodes: 100
  - algorithms: [psvf, spavf, spavf-classic]
    envs: {CartPole-v1: 50_000, MountainCarContinuous-v0: 50_000}
    seeds: 3

# The published comparison: deterministic policies, linear and 64x64. Sized for a cluster.
seeds: 20
alive_bonus_offset: {Hopper-v5: -1}
blocks:
  - algorithms: [pssvf-paper-linear, pssvf-paper, psvf-paper-linear, psvf-paper, pavf-paper-linear, pavf-paper,
      ars-default, ars-zoo, ars-mlp, ddpg]
    envs:
      CartPole-v1: 100_000
      Acrobot-v1: 100_000
      MountainCarContinuous-v0: 100_000
      InvertedPendulum-v5: 100_000
      Reacher-v5: 100_000
      Swimmer-v5: 1_000_000
      Hopper-v5: 1_000_000

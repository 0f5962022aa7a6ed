# Tasks on which no default was tuned.
seeds: 5
evaluations: 10
alive_bonus_offset: {Ant-v5: -1}
blocks:
  - algorithms: &episodic [pssvf, pssvf-linear, ars-default, ars-zoo, ars-tuned]
    envs: {InvertedPendulum-v5: 30_000, Ant-v5: 150_000}
  - {algorithms: *episodic, envs: {Reacher-v5: 50_000}, episodes: 10}
  - {algorithms: [pavf], envs: &short {InvertedPendulum-v5: 10_000, Ant-v5: 20_000}}
  - {algorithms: [pavf], envs: {Reacher-v5: 10_000}, episodes: 10}
  - {algorithms: [ddpg, ddpg-tuned], envs: *short, seeds: 3}
  - {algorithms: [ddpg, ddpg-tuned], envs: {Reacher-v5: 10_000}, episodes: 10, seeds: 3}

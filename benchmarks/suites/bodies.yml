# MuJoCo's bodies in v4, on which the published results were measured.
episodes: 5
final_episodes: 5
alive_bonus_offset: {Hopper-v4: -1, Walker2d-v4: -1, Ant-v4: -1, Humanoid-v4: -5}
blocks:
  - algorithms: [pssvf, pssvf-linear, cma-es, cma-es-linear, ars-default, ars-zoo, ars-tuned]
    envs: {HalfCheetah-v4: 300k, Hopper-v4: 300k, Walker2d-v4: 300k, Ant-v4: 300k, Humanoid-v4: 300k, Swimmer-v4: 200k}
    seeds: 5
    evaluations: 10
  - {algorithms: [pssvf-no-offset], envs: {Hopper-v4: 300k, Ant-v4: 300k}, seeds: 5, evaluations: 10}
  - algorithms: [pavf, psvf, spavf, sac, sac-zoo, sac-tuned, ddpg-default, ddpg, ddpg-tuned]
    envs: {HalfCheetah-v4: 100k, Hopper-v4: 100k, Walker2d-v4: 100k, Ant-v4: 100k, Humanoid-v4: 100k, Swimmer-v4: 100k}
    seeds: 3
    tuning_seeds: 1
    evaluations: 20

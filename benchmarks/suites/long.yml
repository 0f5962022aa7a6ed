# Ten times the standard budgets on the cheap tasks: does a policy, once found, stay found?
seeds: 3
evaluations: 20
episodes: 5
blocks:
  - algorithms: [pssvf, pssvf-linear]
    envs: {CartPole-v1: 200_000, MountainCarContinuous-v0: 500_000}
  - {algorithms: [pssvf], envs: {Acrobot-v1: 600_000}, seeds: 1}
  - {algorithms: [reinforce], envs: {CartPole-v1: 200_000}}
  - {algorithms: [pavf], envs: {Pendulum-v1: 200_000}, episodes: 10, seeds: 1}

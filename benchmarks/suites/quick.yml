# A first look, in under 5 minutes on two cores.
seeds: 3
evaluations: 10
blocks:
  - algorithms: [pssvf, pssvf-linear, pssvf-paper-linear, reinforce, ars-default, ars-zoo]
    envs: {CartPole-v1: 20_000}
  - algorithms: [pssvf-linear, ars-default, ars-zoo]
    envs: {MountainCarContinuous-v0: 20_000}
  - algorithms: [pavf, psvf, spavf]
    envs: {Pendulum-v1: 6_000}
  - algorithms: [ddpg-early]
    envs: {Pendulum-v1: 6_000}
    seeds: 2

# Does an algorithm need more steps when they come from many copies of the environment?
seeds: 5
blocks:
  - {algorithms: [pssvf, pssvf-16-envs], envs: {Pendulum-v1: 200k, Plant-3: 40k}}
  - {algorithms: [pssvf, pssvf-16-envs, pssvf-256-envs], envs: {CartPole-v1: 100k}}
  - {algorithms: [reinforce, reinforce-64-envs], envs: {CartPole-v1: 60k}}

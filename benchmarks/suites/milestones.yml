# Set budgets beyond the standard suite's. A run that both suites hold is made once.
seeds: 5
blocks:
  - {algorithms: [pssvf-linear], envs: {Swimmer-v5: 200_000}, seeds: 10}
  - {algorithms: [pavf, pavf-classic], envs: {HalfCheetah-v5: 60_000}}
  - {algorithms: [pssvf-paper-linear], envs: {CartPole-v1: 100_000}, evaluations: 5}
  - algorithms: [reinforce]
    envs: {CartPole-v1: 100_000, Acrobot-v1: 300_000, InvertedPendulum-v5: 200_000}
    evaluations: 5

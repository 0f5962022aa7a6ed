# Cheap tasks of many kinds. No default of ours may be tuned on those that are held out.
seeds: 5
evaluations: 10
held_out: [Cruise, Stage, Newsvendor, Blackjack, MountainCar-v0, Docking, Alarm, FrozenLake-v1, InvertedDoublePendulum-v5,
  Motor]
blocks:
  - algorithms: [pssvf, pssvf-linear, reinforce, cma-es, cma-es-linear, ars-default, ars-zoo, ars-tuned]
    envs:
      # Control in raw units
      Plant-3: 40k
      Plant-100: 40k
      Plant-1000: 40k
      Oven: 50k
      Cruise: 40k
      Stage: 40k
      # Noisy returns
      Gamble-rare-loss: 5k
      Gamble-rare-win: 5k
      Overdrive: 30k
      Newsvendor: 20k
      Blackjack: 20k
      # Traps and sparse rewards
      Pit: 50k
      FrozenLake-firm: 100k
      MountainCarContinuous-v0: 50k
      MountainCar-v0: 100k
      # Goals and precision
      Reacher-v5: 50k
      Docking: 40k
      # Irrelevant and rare inputs
      CartPole-distracted: 30k
      Alarm: 30k
      # Discrete and mixed spaces
      Sorter: 20k
      FrozenLake-v1: 40k
      # Classic control
      CartPole-v1: 20k
      Acrobot-v1: 60k
      Pendulum-v1: 200k
      InvertedDoublePendulum-v5: 50k
      # Third parties
      HigherLower: 20k
      MiniGrid: 30k
      Motor: 30k
  - algorithms: [pavf, psvf, spavf, sac, sac-zoo, sac-tuned, dqn, dqn-zoo, dqn-tuned, ddpg-default, ddpg, ddpg-tuned]
    envs:
      Plant-3: 15k
      Plant-100: 15k
      Plant-1000: 15k
      Oven: 15k
      Cruise: 10k
      Stage: 10k
      Gamble-rare-loss: 5k
      Gamble-rare-win: 5k
      Overdrive: 10k
      Newsvendor: 10k
      Blackjack: 10k
      Pit: 10k
      FrozenLake-firm: 10k
      MountainCarContinuous-v0: 15k
      MountainCar-v0: 20k
      Reacher-v5: 10k
      Docking: 10k
      CartPole-distracted: 10k
      Alarm: 10k
      Sorter: 10k
      FrozenLake-v1: 10k
      CartPole-v1: 10k
      Acrobot-v1: 10k
      Pendulum-v1: 10k
      InvertedDoublePendulum-v5: 10k
      HigherLower: 10k
      MiniGrid: 10k
      Motor: 10k
  # Neither SAC nor DQN takes MultiDiscrete actions.
  - algorithms: [ppo-default, ppo, ppo-tuned]
    envs: {Sorter: 10k}

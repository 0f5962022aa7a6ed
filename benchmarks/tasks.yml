# The tasks that suites name; any other name is taken as a Gymnasium id. docs/benchmarks.md explains the keys.
# Changing `untrained` or `reference` rescales every score of that task, old ones too.

# Control in raw units
Plant-3: &plant
  {id: "sb3_pbvf.envs:pbvf/Plant-v0", kwargs: {bound: 3}, episodes: 100, untrained: -144.7, reference: -17.71,
   source: &riccati the Riccati policy's expected return}
Plant-100: {<<: *plant, kwargs: {bound: 100}}
Plant-1000: {<<: *plant, kwargs: {bound: 1000}}
Oven:
  {id: "sb3_pbvf.envs:pbvf/Oven-v0", episodes: 50, untrained: -150, reference: -2.222,
   source: the best linear policy's expected return}
Cruise: {id: "sb3_pbvf.envs:pbvf/Cruise-v0", episodes: 100, untrained: -109, reference: -3.522, source: *riccati}
Stage: {id: "sb3_pbvf.envs:pbvf/Stage-v0", episodes: 100, untrained: -187.8, reference: -25.1, source: *riccati}

# Noisy returns
Gamble-rare-loss: &gamble
  {id: "sb3_pbvf.envs:pbvf/Gamble-v0", kwargs: {usual: 1, rare: -100}, episodes: 1000, untrained: -4.55, reference: 0,
   source: &optimum the optimum}
Gamble-rare-win: {<<: *gamble, kwargs: {usual: -1, rare: 100}, untrained: 4.55, reference: 9.1}
Overdrive: {id: "sb3_pbvf.envs:pbvf/Overdrive-v0", episodes: 500, untrained: -4.14, reference: 8.693, source: *optimum}
Newsvendor: {id: "sb3_pbvf.envs:pbvf/Newsvendor-v0", episodes: 300, untrained: -68, reference: 2391, source: *optimum}
Blackjack:
  {id: Blackjack-v1, wrappers: [gymnasium.wrappers.FlattenObservation], episodes: 1000, untrained: -0.187,
   reference: -0.0431, source: *optimum}

# Traps and sparse rewards
Pit: {id: "sb3_pbvf.envs:pbvf/Pit-v0", episodes: 10, untrained: -1, reference: 14, source: *optimum}
FrozenLake-firm: {id: FrozenLake-v1, kwargs: {is_slippery: false}, episodes: 10, untrained: 0, reference: 1, source: *optimum}
MountainCarContinuous-v0: {episodes: 10, untrained: 0, reference: 98, source: &measured "the best median measured here, rounded"}
MountainCar-v0: {episodes: 10, untrained: -200, reference: -110, source: &threshold Gymnasium's reward threshold}

# Goals and precision
Reacher-v5: {episodes: 30, untrained: -11.8, reference: -3.75, source: *threshold}
Docking: {id: "sb3_pbvf.envs:pbvf/Docking-v0", episodes: 30, untrained: -54, reference: -9.389, source: *optimum}

# Irrelevant and rare inputs
CartPole-distracted:
  {id: CartPole-v1, wrappers: [sb3_pbvf.envs.Distractors], episodes: 10, untrained: 9.4, reference: 500, source: *optimum}
Alarm: {id: "sb3_pbvf.envs:pbvf/Alarm-v0", episodes: 200, untrained: 0.5, reference: 25, source: *optimum}

# Discrete and mixed spaces
Sorter: {id: "sb3_pbvf.envs:pbvf/Sorter-v0", episodes: 50, untrained: 7.5, reference: 20, source: *optimum}
FrozenLake-v1: {episodes: 100, untrained: 0.048, reference: 0.744, source: *optimum}

# Classic control
CartPole-v1: {episodes: 10, untrained: 9.4, reference: 500, source: *optimum}
Acrobot-v1: {episodes: 10, untrained: -500, reference: -80, source: *measured}
Pendulum-v1: {episodes: 30, untrained: -1210, reference: -145, source: *measured}
InvertedPendulum-v5: {untrained: 24, reference: 1000, source: *optimum}
InvertedDoublePendulum-v5: {episodes: 10, untrained: 87, reference: 9360, source: *measured}

# Third parties: POPGym, MiniGrid and gym-electric-motor
HigherLower:
  {id: "popgym:popgym-HigherLowerEasy-v0", episodes: 30, untrained: 0, reference: 0.497, source: the optimum without memory}
MiniGrid:
  id: minigrid:MiniGrid-Empty-Random-5x5-v0
  wrappers: [minigrid.wrappers.ImgObsWrapper, gymnasium.wrappers.FlattenObservation]
  episodes: 20
  untrained: 0.124
  reference: 0.9685
  source: the return of the shortest paths
Motor:
  id: gym_electric_motor:Cont-CC-PMSM-v0
  kwargs: {max_episode_steps: 100, visualization: [], disable_env_checker: true}
  wrappers: [benchmarks.wrappers.SeedEveryReset, gymnasium.wrappers.FlattenObservation]
  episodes: 10
  untrained: -19
  reference: 0
  source: perfect tracking, which no policy reaches

# Bodies. The scales of v4 serve for v5.
HalfCheetah-v4: &cheetah {untrained: 0, reference: 10622, source: &published the best published return on v4 at 300k steps}
Hopper-v4: &hopper {untrained: 150, reference: 3580, source: *published}
Walker2d-v4: {untrained: 96, reference: 5941, source: *published}
Ant-v4: &ant {untrained: 1000, reference: 6200, source: *published}
Humanoid-v4: {untrained: 207, reference: 9088, source: *published}
Swimmer-v4: &swimmer {untrained: 0, reference: 360, source: *threshold}
HalfCheetah-v5: *cheetah
Hopper-v5: *hopper
Ant-v5: *ant
Swimmer-v5: *swimmer

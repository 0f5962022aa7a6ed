# The tasks that suites name. Any other name in a suite is taken as a Gymnasium id.
#   id, kwargs, wrappers   how it is made; the id is the task's name unless given
#   episodes               per evaluation, unless the suite says otherwise
#   untrained, reference   the returns that score 0 and 1
#   source                 where the reference comes from

Plant-3: &plant {id: "sb3_pbvf.envs:pbvf/Plant-v0", kwargs: {bound: 3}, episodes: 100}
Plant-100: {<<: *plant, kwargs: {bound: 100}}
Plant-1000: {<<: *plant, kwargs: {bound: 1000}}
Oven: {id: "sb3_pbvf.envs:pbvf/Oven-v0", episodes: 50}
Cruise: {id: "sb3_pbvf.envs:pbvf/Cruise-v0", episodes: 100}
Stage: {id: "sb3_pbvf.envs:pbvf/Stage-v0", episodes: 100}
Gamble-rare-loss: {id: "sb3_pbvf.envs:pbvf/Gamble-v0", kwargs: {usual: 1, rare: -100}, episodes: 1000}
Gamble-rare-win: {id: "sb3_pbvf.envs:pbvf/Gamble-v0", kwargs: {usual: -1, rare: 100}, episodes: 1000}
Overdrive: {id: "sb3_pbvf.envs:pbvf/Overdrive-v0", episodes: 500}
Newsvendor: {id: "sb3_pbvf.envs:pbvf/Newsvendor-v0", episodes: 300}
Blackjack: {id: Blackjack-v1, wrappers: [gymnasium.wrappers.FlattenObservation], episodes: 1000}
Pit: {id: "sb3_pbvf.envs:pbvf/Pit-v0", episodes: 10}
FrozenLake-firm: {id: FrozenLake-v1, kwargs: {is_slippery: false}, episodes: 10}
MountainCarContinuous-v0: {episodes: 10}
MountainCar-v0: {episodes: 10}
Reacher-v5: {episodes: 30}
Docking: {id: "sb3_pbvf.envs:pbvf/Docking-v0", episodes: 30}
CartPole-distracted: {id: CartPole-v1, wrappers: [sb3_pbvf.envs.Distractors], episodes: 10}
Alarm: {id: "sb3_pbvf.envs:pbvf/Alarm-v0", episodes: 200}
Sorter: {id: "sb3_pbvf.envs:pbvf/Sorter-v0", episodes: 50}
FrozenLake-v1: {episodes: 100}
CartPole-v1: {episodes: 10}
Acrobot-v1: {episodes: 10}
Pendulum-v1: {episodes: 30}
InvertedDoublePendulum-v5: {episodes: 10}
HigherLower: {id: "popgym:popgym-HigherLowerEasy-v0", episodes: 30}
MiniGrid: {id: "minigrid:MiniGrid-Empty-Random-5x5-v0", wrappers: [minigrid.wrappers.ImgObsWrapper, gymnasium.wrappers.FlattenObservation], episodes: 20}
Motor: {id: "gym_electric_motor:Cont-CC-PMSM-v0", kwargs: {max_episode_steps: 100, visualization: [], disable_env_checker: true}, wrappers: [benchmarks.wrappers.SeedEveryReset, gymnasium.wrappers.FlattenObservation], episodes: 10}
HalfCheetah-v4: {}
Hopper-v4: {}
Walker2d-v4: {}
Ant-v4: {}
Humanoid-v4: {}
Swimmer-v4: {}

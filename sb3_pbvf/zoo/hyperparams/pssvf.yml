# The defaults need no tuning, so an entry sets little but the budget.
default: &default
  policy: auto
  n_timesteps: 300_000

# The Zoo requires an entry of this name for Atari games.
atari:
  <<: *default
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4

CartPole-v1:
  <<: *default
  n_timesteps: 50_000

Swimmer-v5: &linear
  <<: *default
  policy: LinearPolicy

HalfCheetah-v5: *linear

# These pay 1 for each step upright, which makes standing still a local optimum.
Hopper-v5: &alive-bonus
  <<: *linear
  alive_bonus_offset: -1

Walker2d-v5: *alive-bonus

Ant-v5: *alive-bonus

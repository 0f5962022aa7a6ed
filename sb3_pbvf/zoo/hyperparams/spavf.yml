# The defaults need no tuning, so an entry sets little but the budget.
default: &default
  policy: auto
  n_timesteps: 100_000

# The Zoo requires an entry of this name for Atari games.
atari:
  <<: *default
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4

# The defaults need no tuning, so an entry sets little but the budget.
default: &default
  policy: auto
  n_timesteps: 100_000

# The Zoo requires an entry of this name for Atari games. With it, PAVF gets to say that it needs continuous actions.
atari: *default

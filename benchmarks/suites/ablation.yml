# The defaults, and each departure from the paper undone alone.
seeds: 3
evaluations: 4
blocks:
  - algorithms: [pssvf, pssvf-neural-critic, pssvf-even-ranks, pssvf-no-warmup, pssvf-raw-noise, pssvf-unmirrored,
      pssvf-adam, pssvf-flat, pssvf-fixed-noise, pssvf-no-visits]
    envs: {Swimmer-v5: 100_000}
    episodes: 1
    final_episodes: 2
  # These concern varied starts and a policy that must be far from linear.
  - algorithms: [pssvf, pssvf-own-starts, pssvf-blind-to-starts, pssvf-unit-gain]
    envs: {Pendulum-v1: 200_000}
    episodes: 10
  # These concern precision.
  - algorithms: [pssvf, pssvf-fixed-noise, pssvf-no-visits]
    envs: {Plant-3: 40_000}
  - algorithms: [pavf, pavf-classic, pavf-stored-theta, pavf-free-theta-path, pavf-flat, pavf-paper-noise,
      pavf-no-forecasts, pavf-adam, pavf-unnormalised, pavf-tanh, pavf-one-step, pavf-no-target, pavf-no-penalty,
      psvf, psvf-stored-theta, psvf-not-local, spavf, spavf-weighted]
    envs: {HalfCheetah-v5: 12_000}
    episodes: 1
    final_episodes: 3

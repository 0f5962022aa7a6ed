# Everything that a suite can name. docs/benchmarks.md explains the keys.

reinforce: {class: sb3_pbvf.REINFORCE, against: &episodic [ARS, CMA-ES], cost: 0.03}
reinforce-64-envs: {like: reinforce, n_envs: 64}

pssvf: {class: sb3_pbvf.PSSVF, against: *episodic, offset: true, cost: 0.1}
pssvf-linear: {like: pssvf, policy: LinearPolicy, cost: 0.07}
pssvf-no-offset: {like: pssvf, offset: false}
pssvf-16-envs: {like: pssvf, n_envs: 16}
pssvf-256-envs: {like: pssvf, n_envs: 256}
pssvf-paper: {class: sb3_pbvf.PSSVF.paper, cost: 0.15}
pssvf-paper-linear: {class: sb3_pbvf.PSSVF.paper, policy: LinearPolicy, preset_of: pssvf-linear, cost: 0.05}

psvf: {class: sb3_pbvf.PSVF, against: &stepwise [SAC, DDPG, DQN, PPO], cost: 2.5}
psvf-paper: {class: sb3_pbvf.PSVF.paper, cost: 7}
psvf-paper-linear: {class: sb3_pbvf.PSVF.paper, policy: LinearPolicy, preset_of: psvf, cost: 5}

pavf: {class: sb3_pbvf.PAVF, actions: [Box], against: *stepwise, cost: 2.5}
pavf-classic: {like: pavf, kwargs: {theta_gradient: false}}
pavf-paper: {class: sb3_pbvf.PAVF.paper, actions: [Box], cost: 7}
pavf-paper-linear: {class: sb3_pbvf.PAVF.paper, actions: [Box], policy: LinearPolicy, preset_of: pavf, cost: 5}

spavf: {class: sb3_pbvf.StochasticPAVF, against: *stepwise, cost: 2.5}
spavf-classic: {like: spavf, kwargs: {theta_gradient: false}}

# Each undoes one departure from the paper. Where that changes the unit of another argument, the paper's value stands.

pssvf-fixed-noise: {like: pssvf, kwargs: {delta_std: 0.5}}
pssvf-no-visits: {like: pssvf, kwargs: {critic_kwargs: {read_visits: false}}}
pssvf-neural-critic: {like: pssvf, kwargs: {critic_type: neural}}
pssvf-even-ranks: {like: pssvf, kwargs: {critic_kwargs: {favour_best: false}}}
pssvf-blind-to-starts: {like: pssvf, kwargs: {critic_kwargs: {read_starts: false}}}
pssvf-own-starts: {like: pssvf, kwargs: {episodes_per_start: 1}}
pssvf-no-warmup: {like: pssvf, kwargs: {bias_warmup: 0}}
pssvf-unit-gain: {like: pssvf, kwargs: {policy_kwargs: {init_gain: 1}}}
pssvf-raw-noise: {like: pssvf, kwargs: {scale_noise: false, delta_std: 1}}
pssvf-unmirrored: {like: pssvf, kwargs: {mirrored: false}}
pssvf-adam: {like: pssvf, kwargs: {normalize_step: false, learning_rate: 0.001}}
pssvf-flat: {like: pssvf, kwargs: {encoding: flat}}

pavf-neural-critic: {like: pavf, kwargs: {critic_type: neural}}
pavf-no-model: {like: pavf, kwargs: {critic_kwargs: {horizon: 0}}}
pavf-no-smoothing: {like: pavf, kwargs: {critic_kwargs: {smoothing: 0}}}
pavf-stored-theta: {like: pavf, kwargs: {relabel_std: null}}
pavf-free-theta-path: {like: pavf, kwargs: {critic_kwargs: {theta_gain: 1, theta_decay: 0}}}
pavf-flat: {like: pavf, kwargs: {encoding: flat}}
pavf-paper-noise: {like: pavf, kwargs: {scale_noise: false, delta_std: 1, resample_freq: null, action_std: 0}}
pavf-no-forecasts: {like: pavf, kwargs: {critic_kwargs: {forecast_coef: 0}}}
pavf-adam: {like: pavf, kwargs: {critic_kwargs: {soap: false, weight_decay: 0}}}
pavf-unnormalised: {like: pavf, kwargs: {critic_kwargs: {layer_norm: false, normalize_targets: false}}}
pavf-tanh: {like: pavf, kwargs: {policy_kwargs: {activation_fn: Tanh}}}
pavf-one-step: {like: pavf, kwargs: {n_steps: 1}}
pavf-no-target: {like: pavf, kwargs: {tau: 1, target_update_interval: 1}}
pavf-no-penalty: {like: pavf, kwargs: {saturation_coef: 0}}
psvf-stored-theta: {like: psvf, kwargs: {relabel_std: null}}
psvf-not-local: {like: psvf, kwargs: {local_behaviour: false}}
spavf-weighted: {like: spavf, kwargs: {reparameterize: false}}

# Each peer has its library's defaults, RL Zoo 2.9.2's settings (MIT licence; its v4 entries serve for v5), and a grid
# of settings sized to short budgets. `ddpg` and `ppo` are the Zoo's.

ars-default:
  {class: sb3_contrib.ARS, policy: LinearPolicy, actions: [Box, Discrete], flatten: true, peer: ARS, offset: true, cost: 0.3}

ars-zoo:
  like: ars-default
  kwargs: {n_delta: 2, n_top: 2, delta_std: 0.02}
  per_env:
    CartPole: {kwargs: {n_delta: 2}}
    Pendulum: &ars-pendulum
      policy: MlpPolicy
      normalize: observations
      kwargs: &ars-pendulum-kwargs
        {learning_rate: 0.018, n_delta: 4, n_top: 1, delta_std: 0.1, zero_policy: false, policy_kwargs: {net_arch: [16]}}
    Acrobot: *ars-pendulum
    MountainCar: {<<: *ars-pendulum, kwargs: {<<: *ars-pendulum-kwargs, n_delta: 8}}
    MountainCarContinuous: {<<: *ars-pendulum, kwargs: {<<: *ars-pendulum-kwargs, delta_std: 0.2}}
    Swimmer: {kwargs: {learning_rate: 0.02, delta_std: 0.01, n_delta: 1, n_top: 1}}
    Hopper: {normalize: observations, kwargs: {learning_rate: 0.01, delta_std: 0.025, n_delta: 8, n_top: 4}}
    HalfCheetah: {normalize: observations, kwargs: {learning_rate: 0.02, delta_std: 0.03, n_delta: 32, n_top: 4}}
    Walker2d: {normalize: observations, kwargs: {learning_rate: 0.03, delta_std: 0.025, n_delta: 40, n_top: 30}}
    Ant: {normalize: observations, kwargs: {learning_rate: 0.015, delta_std: 0.025, n_delta: 60, n_top: 20}}
    Humanoid: {normalize: observations, kwargs: {learning_rate: 0.02, delta_std: 0.0075, n_delta: 256, n_top: 256}}

# Few directions give many updates. The library's linear policy acts in the environment's units; squashed, it acts in
# shares of the range. With discrete actions only the ratio of the step to the noise matters.
ars-tuned:
  like: ars-default
  normalize: observations
  kwargs: {n_delta: 4, n_top: 2}
  grid:
    - {actions: [Box], kwargs: {delta_std: 0.05, learning_rate: 0.02, n_top: 4}}
    - {actions: [Box], kwargs: {delta_std: 0.3, learning_rate: 0.1, policy_kwargs: &squashed {with_bias: true, squash_output: true}}}
    - {actions: [Box], kwargs: {delta_std: 0.05, learning_rate: 0.02, policy_kwargs: *squashed}}
    - {actions: [Box], kwargs: {delta_std: 0.004, learning_rate: 0.001, policy_kwargs: *squashed}}
    - {actions: [Discrete], kwargs: {delta_std: 0.1, learning_rate: 0.05, policy_kwargs: {with_bias: true}}}
    - {actions: [Discrete], kwargs: {delta_std: 0.1, learning_rate: 0.05, n_delta: 16, n_top: 16, policy_kwargs: {with_bias: true}}}
    - {policy: MlpPolicy, kwargs: {delta_std: 0.2, learning_rate: 0.06, zero_policy: false, policy_kwargs: {net_arch: [16], activation_fn: Tanh}}}
  per_env:
    HalfCheetah: &ars-bodies
      grid:
        - {kwargs: {delta_std: 0.1, learning_rate: 0.05}}
        - {kwargs: {delta_std: 0.03, learning_rate: 0.02}}
        - {kwargs: {delta_std: 0.01, learning_rate: 0.004}, offset: false}
    Hopper: *ars-bodies
    Walker2d: *ars-bodies
    Ant: *ars-bodies
    Humanoid: *ars-bodies
    Swimmer: *ars-bodies

# The Zoo has no 64x64 entry: these are the library's defaults, from random weights, since zeros give no gradient.
ars-mlp:
  like: ars-default
  policy: MlpPolicy
  normalize: observations
  kwargs: {zero_policy: false, policy_kwargs: {net_arch: [64, 64], activation_fn: Tanh}}

# pycma has no default for sigma, and the Zoo has no CMA-ES, so both variants are tuned. More episodes for each
# candidate tame noisy returns. With discrete actions the scale of the outputs makes no difference.
cma-es:
  class: benchmarks.cma_es.CMAES
  actions: [Box, Discrete, MultiDiscrete]
  peer: CMA-ES
  offset: true
  cost: 0.04
  grid:
    - {kwargs: {sigma: 2}}
    - {kwargs: {sigma: 0.4}, actions: [Box]}
    - {kwargs: {sigma: 0.1}, actions: [Box]}
    - {kwargs: {sigma: 0.02}, actions: [Box]}
    - {kwargs: {sigma: 0.003}, actions: [Box]}
    - {kwargs: {sigma: 0.0004}, actions: [Box]}
    - {kwargs: {sigma: 0.3, episodes: 5}}
    - {kwargs: {sigma: 0.3, episodes: 25}}
  per_env:
    HalfCheetah: &cma-bodies {grid: [{kwargs: {sigma: 1}}, {kwargs: {sigma: 0.3}}, {kwargs: {sigma: 0.05}, offset: false}]}
    Hopper: *cma-bodies
    Walker2d: *cma-bodies
    Ant: *cma-bodies
    Humanoid: *cma-bodies
    Swimmer: *cma-bodies

cma-es-linear: {like: cma-es, policy: LinearPolicy}

sac: {class: stable_baselines3.SAC, actions: [Box], peer: SAC, cost: 12}

sac-zoo:
  like: sac
  per_env:
    Pendulum: {kwargs: {learning_rate: 0.001}}
    MountainCarContinuous:
      kwargs: {buffer_size: 50000, batch_size: 512, ent_coef: 0.1, train_freq: 32, gradient_steps: 32, gamma: 0.9999,
        tau: 0.01, learning_starts: 0, use_sde: true, policy_kwargs: {log_std_init: -3.67, net_arch: [64, 64], use_expln: true}}
    HalfCheetah: &sac-bodies {kwargs: {learning_starts: 10000}}
    Hopper: *sac-bodies
    Walker2d: *sac-bodies
    Ant: *sac-bodies
    Humanoid: *sac-bodies
    Swimmer: {kwargs: {learning_starts: 10000, gamma: 0.999}}

# Raw units need normalised rewards as well as observations, and a wide actuator needs a low entropy.
sac-tuned:
  like: sac
  normalize: all
  kwargs: {learning_rate: 0.001, ent_coef: auto_0.1, tau: 0.02}
  grid:
    - {kwargs: {gamma: 0.98}}
    - {kwargs: {gamma: 0.9}}
    - {kwargs: {gamma: 0.9, target_entropy: -8, learning_rate: lin_0.002, policy_kwargs: {net_arch: [64, 64]}}}
  per_env:
    HalfCheetah: &sac-sized
      kwargs: {learning_rate: 0.001, ent_coef: auto_0.1, learning_starts: 2000}
      grid: [{}, {kwargs: {n_steps: 3}}]
    Hopper: *sac-sized
    Walker2d: *sac-sized
    Ant: *sac-sized
    Humanoid: *sac-sized
    Swimmer: {<<: *sac-sized, grid: [{kwargs: {gamma: 0.999}}, {kwargs: {gamma: 0.999, n_steps: 10}}]}

dqn: {class: stable_baselines3.DQN, actions: [Discrete], peer: DQN, cost: 0.5}

dqn-zoo:
  like: dqn
  per_env:
    CartPole:
      kwargs: {learning_rate: 0.0023, batch_size: 64, buffer_size: 100000, learning_starts: 1000, target_update_interval: 10,
        train_freq: 256, gradient_steps: 128, exploration_fraction: 0.16, exploration_final_eps: 0.04,
        policy_kwargs: &wide {net_arch: [256, 256]}}
    MountainCar:
      kwargs: {learning_rate: 0.004, batch_size: 128, buffer_size: 10000, learning_starts: 1000, gamma: 0.98,
        target_update_interval: 600, train_freq: 16, gradient_steps: 8, exploration_fraction: 0.2,
        exploration_final_eps: 0.07, policy_kwargs: *wide}
    Acrobot:
      kwargs: {learning_rate: 0.00063, batch_size: 128, buffer_size: 50000, learning_starts: 0, target_update_interval: 250,
        train_freq: 4, gradient_steps: -1, exploration_fraction: 0.12, exploration_final_eps: 0.1, policy_kwargs: *wide}

# The default target network is renewed every 10,000 steps, which is once in these budgets.
dqn-tuned:
  like: dqn
  normalize: observations
  kwargs: {learning_rate: lin_0.002, batch_size: 128, train_freq: 2, target_update_interval: 100, exploration_fraction: 0.3}
  cost: 1
  grid:
    - {kwargs: {n_steps: 3}}
    - {kwargs: {gamma: 0.9}}
    - {normalize: all, kwargs: {gamma: 0.98, n_steps: 5, target_update_interval: 500, learning_rate: lin_0.001}}

ddpg-default: {class: stable_baselines3.DDPG, actions: [Box], peer: DDPG, cost: 12}

ddpg:
  like: ddpg-default
  kwargs: {action_noise: [normal, 0.1]}
  per_env:
    MountainCarContinuous: {kwargs: {action_noise: [ornstein-uhlenbeck, 0.5]}}
    Pendulum: {kwargs: {action_noise: [normal, 0.1], gamma: 0.98, buffer_size: 200000, learning_starts: 10000}}
    HalfCheetah: &ddpg-bodies {kwargs: {action_noise: [normal, 0.1], learning_starts: 10000}}
    Hopper: *ddpg-bodies
    Walker2d: *ddpg-bodies
    Ant: *ddpg-bodies
    Humanoid: *ddpg-bodies
    Swimmer: {kwargs: {action_noise: [normal, 0.1], learning_starts: 10000, gamma: 0.9999}}

# For where there is no time for a grid.
ddpg-early: {like: ddpg, kwargs: {learning_starts: 500}}

ddpg-tuned:
  like: ddpg-default
  normalize: all
  kwargs: {learning_starts: 500, action_noise: [normal, 0.1], policy_kwargs: *wide}
  grid:
    - {kwargs: {gamma: 0.98}}
    - {kwargs: {gamma: 0.9, tau: 0.02, action_noise: [normal, 0.03], learning_rate: lin_0.001}}
  per_env:
    HalfCheetah: &ddpg-sized
      kwargs: {learning_starts: 2000, action_noise: [normal, 0.1], policy_kwargs: *wide}
      grid: [{}, {kwargs: {n_steps: 3, learning_rate: 0.0003}}]
    Hopper: *ddpg-sized
    Walker2d: *ddpg-sized
    Ant: *ddpg-sized
    Humanoid: *ddpg-sized
    Swimmer: {<<: *ddpg-sized, grid: [{kwargs: {gamma: 0.9999}}, {kwargs: {gamma: 0.9999, n_steps: 10}}]}

ppo-default: {class: stable_baselines3.PPO, peer: PPO, cost: 0.9}

# The default rollout of 2,048 steps leaves a short budget only a few updates.
ppo-tuned:
  like: ppo-default
  normalize: all
  kwargs: {n_steps: 256, learning_rate: 0.001}
  grid:
    - {kwargs: {gamma: 0.99}}
    - {kwargs: {gamma: 0.9, gae_lambda: 0.8}}
    - {kwargs: {gamma: 0.9, gae_lambda: 0.8, n_steps: 128, learning_rate: lin_0.003}}

ppo:
  like: ppo-default
  per_env:
    CartPole:
      n_envs: 8
      kwargs: {n_steps: 32, batch_size: 256, gae_lambda: 0.8, gamma: 0.98, n_epochs: 20, learning_rate: lin_0.001, clip_range: lin_0.2}
    Acrobot: {n_envs: 16, normalize: all, kwargs: {n_steps: 256, gae_lambda: 0.94, n_epochs: 4}}
    MountainCarContinuous:
      normalize: all
      kwargs: {batch_size: 256, n_steps: 8, gamma: 0.9999, learning_rate: 7.77e-05, ent_coef: 0.00429, clip_range: 0.1,
        gae_lambda: 0.9, max_grad_norm: 5, vf_coef: 0.19, use_sde: true, policy_kwargs: {log_std_init: -3.29, ortho_init: false}}
    Pendulum: {n_envs: 4, kwargs: {n_steps: 1024, gamma: 0.9, learning_rate: 0.001, use_sde: true, sde_sample_freq: 4}}
    Swimmer:
      n_envs: 4
      normalize: all
      kwargs: {gamma: 0.9999, n_steps: 1024, batch_size: 256, learning_rate: 0.0006, gae_lambda: 0.98}
    Hopper:
      normalize: all
      kwargs: {batch_size: 32, n_steps: 512, gamma: 0.999, learning_rate: 9.80828e-05, ent_coef: 0.00229519, n_epochs: 5,
        gae_lambda: 0.99, max_grad_norm: 0.7, vf_coef: 0.835671,
        policy_kwargs: &ppo-wide {log_std_init: -2, ortho_init: false, activation_fn: ReLU, net_arch: [256, 256]}}
    HalfCheetah:
      normalize: all
      kwargs: {n_steps: 512, gamma: 0.98, learning_rate: 2.0633e-05, ent_coef: 0.000401762, clip_range: 0.1, n_epochs: 20,
        gae_lambda: 0.92, max_grad_norm: 0.8, vf_coef: 0.58096, policy_kwargs: *ppo-wide}
    Ant: {normalize: all}

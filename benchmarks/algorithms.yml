# Everything that a suite can name.
#   class, policy, kwargs  how it is built
#   per_env                replaces these on one environment, named without its version
#   actions                the action spaces it takes, if not all
#   peer                   the peer that it stands for; of several variants, the better one stands
#   against                the peer that it is held against
#   preset_of              the entry with the defaults that this preset is compared with
#   cost                   rough milliseconds per step beyond the environment's, for the estimate of the time left
#   offset                 whether it takes the task's alive_bonus_offset

reinforce: {class: sb3_pbvf.REINFORCE, policy: MlpPolicy, cost: 0.03}

pssvf: &pssvf {class: sb3_pbvf.PSSVF, policy: MlpPolicy, against: ARS, offset: true, cost: 0.03}
pssvf-linear: {<<: *pssvf, policy: LinearPolicy, cost: 0.01}
pssvf-paper: {class: sb3_pbvf.PSSVF.paper, policy: MlpPolicy, cost: 0.15}
pssvf-paper-linear: {class: sb3_pbvf.PSSVF.paper, policy: LinearPolicy, preset_of: pssvf-linear, cost: 0.05}

psvf: &psvf {class: sb3_pbvf.PSVF, policy: MlpPolicy, cost: 1}
psvf-paper: {class: sb3_pbvf.PSVF.paper, policy: MlpPolicy, cost: 7}
psvf-paper-linear: {class: sb3_pbvf.PSVF.paper, policy: LinearPolicy, preset_of: psvf, cost: 5}

pavf: {<<: &pavf {class: sb3_pbvf.PAVF, policy: MlpPolicy, actions: [Box], cost: 1}, against: DDPG}
pavf-classic: {<<: *pavf, kwargs: {theta_gradient: false}}
pavf-paper: {<<: *pavf, class: sb3_pbvf.PAVF.paper, cost: 7}
pavf-paper-linear: {<<: *pavf, class: sb3_pbvf.PAVF.paper, policy: LinearPolicy, preset_of: pavf, cost: 5}

spavf: &spavf {class: sb3_pbvf.StochasticPAVF, policy: MlpPolicy, cost: 1.3}
spavf-classic: {<<: *spavf, kwargs: {theta_gradient: false}}

# Each undoes one departure from the paper. Where that changes the unit of another argument, the paper's value stands.

pssvf-neural-critic: {<<: *pssvf, kwargs: {critic_type: neural}}
pssvf-even-ranks: {<<: *pssvf, kwargs: {critic_kwargs: {favour_best: false}}}
pssvf-blind-to-starts: {<<: *pssvf, kwargs: {critic_kwargs: {read_starts: false}}}
pssvf-own-starts: {<<: *pssvf, kwargs: {episodes_per_start: 1}}
pssvf-no-warmup: {<<: *pssvf, kwargs: {bias_warmup: 0}}
pssvf-unit-gain: {<<: *pssvf, kwargs: {policy_kwargs: {init_gain: 1}}}
pssvf-raw-noise: {<<: *pssvf, kwargs: {scale_noise: false, delta_std: 1}}
pssvf-unmirrored: {<<: *pssvf, kwargs: {mirrored: false}}
pssvf-adam: {<<: *pssvf, kwargs: {normalize_step: false, learning_rate: 0.001}}
pssvf-flat: {<<: *pssvf, kwargs: {encoding: flat}}

pavf-stored-theta: {<<: *pavf, kwargs: {relabel_std: null}}
pavf-free-theta-path: {<<: *pavf, kwargs: {critic_kwargs: {theta_gain: 1, theta_decay: 0}}}
pavf-flat: {<<: *pavf, kwargs: {encoding: flat}}
pavf-paper-noise: {<<: *pavf, kwargs: {scale_noise: false, delta_std: 1, resample_freq: null, action_std: 0}}
pavf-no-forecasts: {<<: *pavf, kwargs: {critic_kwargs: {forecast_coef: 0}}}
pavf-adam: {<<: *pavf, kwargs: {critic_kwargs: {soap: false, weight_decay: 0}}}
pavf-unnormalised: {<<: *pavf, kwargs: {critic_kwargs: {layer_norm: false, normalize_targets: false}}}
pavf-tanh: {<<: *pavf, kwargs: {policy_kwargs: {activation_fn: Tanh}}}
pavf-one-step: {<<: *pavf, kwargs: {n_steps: 1}}
pavf-no-target: {<<: *pavf, kwargs: {tau: 1, target_update_interval: 1}}
pavf-no-penalty: {<<: *pavf, kwargs: {saturation_coef: 0}}
psvf-stored-theta: {<<: *psvf, kwargs: {relabel_std: null}}
psvf-not-local: {<<: *psvf, kwargs: {local_behaviour: false}}
spavf-weighted: {<<: *spavf, kwargs: {reparameterize: false}}

# The peers' settings are RL Zoo 2.9.2's (MIT licence); its v4 entries serve for v5.

ars-default: &ars
  class: sb3_contrib.ARS
  policy: LinearPolicy
  actions: [Box, Discrete]
  peer: ARS
  offset: true
  cost: 0.17

ars-zoo:
  <<: *ars
  kwargs: {n_delta: 2, n_top: 2, delta_std: 0.02}
  per_env: &ars-zoo
    CartPole: {kwargs: {n_delta: 2}}
    Pendulum: &ars-pendulum
      policy: MlpPolicy
      normalize: observations
      kwargs: &ars-pendulum-kwargs
        {learning_rate: 0.018, n_delta: 4, n_top: 1, delta_std: 0.1, zero_policy: false, policy_kwargs: {net_arch: [16]}}
    Acrobot: *ars-pendulum
    MountainCarContinuous: {<<: *ars-pendulum, kwargs: {<<: *ars-pendulum-kwargs, delta_std: 0.2}}
    Swimmer: {kwargs: {learning_rate: 0.02, delta_std: 0.01, n_delta: 1, n_top: 1}}
    Hopper: {normalize: observations, kwargs: {learning_rate: 0.01, delta_std: 0.025, n_delta: 8, n_top: 4}}
    HalfCheetah: {normalize: observations, kwargs: {learning_rate: 0.02, delta_std: 0.03, n_delta: 32, n_top: 4}}
    Ant: {normalize: observations, kwargs: {learning_rate: 0.015, delta_std: 0.025, n_delta: 60, n_top: 20}}

# The Zoo has no 64x64 entry: these are the library's defaults, from random weights, since zeros give no gradient.
ars-mlp:
  <<: *ars
  policy: MlpPolicy
  normalize: observations
  kwargs: {zero_policy: false, policy_kwargs: {net_arch: [64, 64], activation_fn: Tanh}}

ddpg:
  class: stable_baselines3.DDPG
  policy: MlpPolicy
  actions: [Box]
  peer: DDPG
  cost: 11
  kwargs: {action_noise: [normal, 0.1]}
  per_env:
    MountainCarContinuous: {kwargs: {action_noise: [ornstein-uhlenbeck, 0.5]}}
    Pendulum: {kwargs: {action_noise: [normal, 0.1], gamma: 0.98, buffer_size: 200000, learning_starts: 10000}}
    HalfCheetah: &ddpg-mujoco {kwargs: {action_noise: [normal, 0.1], learning_starts: 10000}}
    Hopper: *ddpg-mujoco
    Ant: *ddpg-mujoco
    Swimmer: {kwargs: {action_noise: [normal, 0.1], learning_starts: 10000, gamma: 0.9999}}

ppo:
  class: stable_baselines3.PPO
  policy: MlpPolicy
  peer: PPO
  cost: 0.9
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

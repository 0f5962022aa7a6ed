"""Stochastic PAVF: an off-policy actor-critic with Q(s, a, θ)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_flag, check_number
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.policies import PolicyLike
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.td.algorithm import TemporalDifferenceAlgorithm
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.critic import TransitionCritic
from sb3_pbvf.td.equations import actor_objective, importance_ratios, stochastic_surrogate
from sb3_pbvf.td.settings import DEFAULTS, RELABEL_STD

# Stratified actions over which an estimate averages: a first action's quantiles, to a sixty-fourth.
_N_FIRST_ACTIONS = 64


class StochasticPAVF(TemporalDifferenceAlgorithm):
    """
    The parameter-based action value function of Faccio, Kirsch and Schmidhuber (2021), for a stochastic policy.

    The critic learns Q(s, a, θ̃) = r + γ Q(s′, a′, θ̃), with a′ ~ π_θ̃.
    The actor's gradient is E_{s, a ~ π_b}[π(a|s) / π_b(a|s) · (Q ∇θ log π(a|s) + ∇θ Q)].

    :param theta_gradient: Keep the ∇θ Q term. Without it, this is the gradient of Degris et al. (2012).
    :param reparameterize: For a Gaussian policy, estimate that gradient without weights, by differentiating Q
        through fresh actions. Otherwise a neural critic uses the weights, and the successor critic the
        likelihood of fresh actions.
    :param max_ratio: For a neural critic: truncate the importance weights here; None does not.
    """

    defaults = DEFAULTS | {"policy_kwargs": DEFAULTS["policy_kwargs"] | {"stochastic": True}}

    def __init__(
        self,
        policy: PolicyLike,
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 2e-3,
        critic_learning_rate: float | Schedule = 3e-3,
        delta_std: float | Schedule = 0.6,
        scale_noise: bool = True,
        resample_freq: int | None = 50,
        theta_gradient: bool = True,
        relabel_std: float | None = RELABEL_STD,
        reparameterize: bool = True,
        max_ratio: float | None = 10.0,
        encoding: str | type[Encoding] = "probing",
        n_probes: int = 32,
        buffer_size: int | None = None,
        learning_starts: int = 500,
        batch_size: int = 128,
        actor_batch_size: int | None = None,
        train_freq: int | tuple[int, str] = 50,
        gradient_steps: int | None = None,
        policy_delay: int = 1,
        gamma: float = 0.99,
        n_steps: int = 5,
        tau: float = 0.05,
        target_update_interval: int = 1,
        saturation_coef: float = 4e-3,
        critic_kwargs: dict[str, Any] | None = None,
        critic_class: type[TransitionCritic] | None = None,
        critic_type: str | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.theta_gradient, self.reparameterize, self.max_ratio = theta_gradient, reparameterize, max_ratio
        super().__init__(
            policy, env, learning_rate=learning_rate, critic_learning_rate=critic_learning_rate, gamma=gamma,
            delta_std=delta_std, scale_noise=scale_noise, encoding=encoding, n_probes=n_probes, buffer_size=buffer_size,
            gradient_steps=gradient_steps, batch_size=batch_size, critic_class=critic_class,
            critic_type=critic_type, critic_kwargs=critic_kwargs, resample_freq=resample_freq, relabel_std=relabel_std,
            learning_starts=learning_starts, actor_batch_size=actor_batch_size, train_freq=train_freq,
            policy_delay=policy_delay, n_steps=n_steps, tau=tau, target_update_interval=target_update_interval,
            saturation_coef=saturation_coef, stats_window_size=stats_window_size, tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs, verbose=verbose, seed=seed, device=device, _init_setup_model=_init_setup_model,
        )  # fmt: skip

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("theta_gradient", self.theta_gradient)
        check_flag("reparameterize", self.reparameterize)
        if self.max_ratio is not None:
            check_number("max_ratio", self.max_ratio, 1)

    def _setup_algorithm(self) -> None:
        if not self.policy.action_dist.stochastic:
            raise ValueError("StochasticPAVF needs a stochastic policy: use PAVF for a deterministic one")
        super()._setup_algorithm()

    def _actions_chosen(self, outputs: th.Tensor) -> th.Tensor:
        action_dist = self.policy.action_dist
        actions: np.ndarray = action_dist.sample(to_numpy(outputs), self.rng).astype(action_dist.action_dtype)
        return action_dist.features(th.as_tensor(actions, device=outputs.device))

    def _first_actions(self, behaviour: th.Tensor) -> th.Tensor:
        # A fixed sample, so that an estimate is the same each time it is asked for.
        return self.policy.action_dist.sample_features(behaviour, _N_FIRST_ACTIONS, np.random.default_rng(0))

    def _objective(
        self, critic: Callable, outputs: th.Tensor, encoding: th.Tensor, batch: Transitions, rng: np.random.Generator
    ) -> th.Tensor:
        dist = self.policy.action_dist
        if self.reparameterize and dist.is_reparameterizable:
            return actor_objective(
                critic, dist.features(dist.sample(outputs, rng)).float(), encoding, self.theta_gradient
            )
        log_probs = dist.distribution(outputs).log_prob(batch.actions)
        values = critic(self._actions_taken(batch)[None], encoding if self.theta_gradient else encoding.detach())
        with th.no_grad():
            ratios = importance_ratios(
                log_probs, dist.distribution(batch.outputs).log_prob(batch.actions), self.max_ratio
            )
            # The value of the mean action.
            baselines = critic(dist.behaviour(outputs)[..., : dist.feature_size], encoding)
        return stochastic_surrogate(ratios, log_probs, values, baselines)

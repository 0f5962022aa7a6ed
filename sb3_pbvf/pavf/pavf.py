"""PAVF: a deterministic actor-critic with Q(s, a, θ)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_flag
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.parameter_based import with_overrides
from sb3_pbvf.policies import PolicyLike
from sb3_pbvf.td.algorithm import TemporalDifferenceAlgorithm
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.critic import TransitionCritic
from sb3_pbvf.td.equations import actor_objective
from sb3_pbvf.td.settings import PAPER, RELABEL_STD


class PAVF(TemporalDifferenceAlgorithm):
    """
    The parameter-based action value function of Faccio, Kirsch and Schmidhuber (2021), for a deterministic policy.

    The critic learns Q(s, a, θ̃) = r + γ Q(s′, π_θ̃(s′), θ̃).
    The actor's gradient is E_s[∇a Q · ∇θ π(s) + ∇θ Q], at a = π(s).

    :param theta_gradient: Keep the ∇θ Q term. Without it, this is the gradient of Silver et al. (2014).
    :param action_std: Of Gaussian noise on the actions in training, as a share of the action unit: the measured
        size of useful actions, which is at most half their range.
    """

    # ∇a Q needs continuous actions.
    action_spaces = (spaces.Box,)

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
        action_std: float = 0.25,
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
        self.theta_gradient, self.action_std = theta_gradient, action_std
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

    @classmethod
    def paper(cls, policy: PolicyLike, env: GymEnv | str, **kwargs: Any) -> PAVF:
        """The published algorithm, with its settings for MountainCarContinuous. Keywords replace them."""
        own = {"critic_learning_rate": 1e-3, "gamma": 0.99, "action_std": 0.0}
        return cls(policy, env, **with_overrides(PAPER | own, kwargs, policy))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("theta_gradient", self.theta_gradient)

    def _setup_algorithm(self) -> None:
        if self.policy.action_dist.stochastic:
            raise ValueError("PAVF needs a deterministic policy: use StochasticPAVF for a stochastic one")
        super()._setup_algorithm()

    def _actions_chosen(self, outputs: th.Tensor) -> th.Tensor:
        return self.policy.action_dist.behaviour(outputs)

    def _objective(
        self, critic: Callable, outputs: th.Tensor, encoding: th.Tensor, batch: Transitions, rng: np.random.Generator
    ) -> th.Tensor:
        return actor_objective(critic, self._actions_chosen(outputs), encoding, self.theta_gradient)

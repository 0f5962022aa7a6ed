"""PSVF: an actor-critic with V(s, θ)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_flag
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.parameter_based import with_overrides
from sb3_pbvf.policies import PolicyLike
from sb3_pbvf.policies.actor import ActionNoise
from sb3_pbvf.td.algorithm import TemporalDifferenceAlgorithm
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.critic import TransitionCritic
from sb3_pbvf.td.equations import actor_objective
from sb3_pbvf.td.settings import PAPER, RELABEL_STD


class PSVF(TemporalDifferenceAlgorithm):
    """
    The parameter-based state value function of Faccio, Kirsch and Schmidhuber (2021).

    The critic learns V(s, θ̃) = r + γ V(s′, θ̃) for policies that act in s as the one that ran did, and the policy
    ascends E_s[V(s, θ)].

    :param local_behaviour: Also show a neural critic what the policy does in the state being valued. Without it,
        nothing can be relabelled.
    :param action_std: Of Gaussian noise in training, with the successor critic: on continuous actions, as a share of
        the measured size of useful actions, or on the logits of discrete ones.
    """

    reads_actions = False

    def __init__(
        self,
        policy: PolicyLike,
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 2e-3,
        critic_learning_rate: float | Schedule = 3e-3,
        delta_std: float | Schedule = 0.6,
        scale_noise: bool = True,
        resample_freq: int | None = 50,
        local_behaviour: bool = True,
        relabel_std: float | None = RELABEL_STD,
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
        action_std: float = 0.25,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.local_behaviour, self.action_std = local_behaviour, action_std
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
    def paper(cls, policy: PolicyLike, env: GymEnv | str, **kwargs: Any) -> PSVF:
        """The published algorithm, with its settings for Swimmer. Keywords replace them."""
        own = {"critic_learning_rate": 1e-4, "gamma": 0.999, "local_behaviour": False}
        return cls(policy, env, **with_overrides(PAPER | own, kwargs, policy))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("local_behaviour", self.local_behaviour)

    def _neural_arguments(self) -> dict[str, bool]:
        return super()._neural_arguments() | {"local_behaviour": not self.local_behaviour}

    @property
    def exploration(self) -> ActionNoise:
        # A neural V(s, θ) would credit the noise to the policy.
        return super().exploration if self.critic_type == "successor" else ActionNoise()

    def _action_size(self) -> int:
        return self.policy.action_dist.behaviour_size if self.local_behaviour else 0

    def _actions_taken(self, batch: Transitions) -> th.Tensor:
        return self._actions_chosen(batch.outputs)

    def _actions_chosen(self, outputs: th.Tensor) -> th.Tensor:
        return self.policy.action_dist.behaviour(outputs) if self.local_behaviour else outputs[..., :0]

    def _objective(
        self, critic: Callable, outputs: th.Tensor, encoding: th.Tensor, batch: Transitions, rng: np.random.Generator
    ) -> th.Tensor:
        return actor_objective(critic, self._actions_chosen(outputs), encoding, theta_gradient=True)

"""PAVF: a deterministic actor-critic with Q(s, a, θ)."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_flag, check_number
from sb3_pbvf.common.presets import TEMPORAL_DIFFERENCE, with_overrides
from sb3_pbvf.common.replay_buffer import Transitions
from sb3_pbvf.common.temporal_difference import TemporalDifferenceAlgorithm
from sb3_pbvf.policies import ThetaPolicy


class PAVF(TemporalDifferenceAlgorithm):
    """
    The parameter-based action value function of Faccio, Kirsch and Schmidhuber (2021), for a deterministic policy.

    The actor's gradient is E_s[∇a Q · ∇θ π(s) + ∇θ Q], at a = π(s).

    :param theta_gradient: Keep the ∇θ Q term. Without it, this is the gradient of Silver et al. (2014).
    :param action_std: Of Gaussian noise on the actions in training, as a share of half their range.

    The other arguments are those of ``TemporalDifferenceAlgorithm``, and SB3's.
    """

    # ∇a Q needs continuous actions.
    action_spaces = (spaces.Box,)
    theta_gradient: bool

    def __init__(
        self,
        policy: str | type[ThetaPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1.5e-3,
        critic_learning_rate: float | Schedule = 4e-3,
        delta_std: float | Schedule = 0.3,
        scale_noise: bool = True,
        resample_freq: int | None = 50,
        theta_gradient: bool = True,
        relabel_std: float | None = 0.2,
        action_std: float = 0.15,
        encoding: str = "probing",
        n_probes: int = 32,
        buffer_size: int | None = None,
        learning_starts: int = 500,
        batch_size: int = 192,
        actor_batch_size: int | None = None,
        train_freq: int | tuple[int, str] = 50,
        gradient_steps: int | None = None,
        policy_delay: int = 2,
        gamma: float = 0.99,
        n_steps: int = 5,
        tau: float = 0.6,
        target_update_interval: int = 14,
        saturation_coef: float = 4e-3,
        critic_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(locals())

    @classmethod
    def paper(cls, policy: str | type[ThetaPolicy], env: GymEnv | str, **kwargs: Any) -> "PAVF":
        """The published algorithm, with its settings for MountainCarContinuous. Keywords replace them."""
        own = {"critic_learning_rate": 1e-3, "gamma": 0.99, "action_std": 0.0}
        return cls(policy, env, **with_overrides({**TEMPORAL_DIFFERENCE, **own}, kwargs))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("theta_gradient", self.theta_gradient)
        check_number("action_std", self.action_std)

    def _setup_algorithm(self) -> None:
        if self.policy.head.stochastic:
            raise ValueError("PAVF needs a deterministic policy: use StochasticPAVF for a stochastic one")
        super()._setup_algorithm()

    def _action_size(self) -> int:
        return self.policy.head.feature_size

    def _taken(self, batch: Transitions) -> th.Tensor:
        return self.policy.head.features(batch.actions)

    def _chosen(self, outputs: th.Tensor) -> th.Tensor:
        return self.policy.head.behaviour(outputs)

    def _objective(self, batch: Transitions, outputs: th.Tensor, encoding: th.Tensor) -> th.Tensor:
        """E_s[Q(s, π_θ(s), θ)]."""
        encoding = encoding if self.theta_gradient else encoding.detach()
        return self.critic(batch.rows[None], self._chosen(outputs), encoding).mean()

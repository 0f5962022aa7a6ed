"""PSVF: an actor-critic with V(s, θ)."""

from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_flag
from sb3_pbvf.common.presets import TEMPORAL_DIFFERENCE, with_overrides
from sb3_pbvf.common.replay_buffer import Transitions
from sb3_pbvf.common.temporal_difference import TemporalDifferenceAlgorithm
from sb3_pbvf.policies import ThetaPolicy


class PSVF(TemporalDifferenceAlgorithm):
    """
    The parameter-based state value function of Faccio, Kirsch and Schmidhuber (2021).

    The critic learns V(s, θ̃) = r + γ V(s′, θ̃) for policies that act in s as the one that ran did, and the policy
    climbs E_s[V(s, θ)].

    :param local_behaviour: Also show the critic what the policy does in the state being valued. Without it,
        nothing can be relabelled.

    The other arguments are those of ``TemporalDifferenceAlgorithm``, and SB3's.
    """

    reads_actions = False
    local_behaviour: bool

    def __init__(
        self,
        policy: str | type[ThetaPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1.5e-3,
        critic_learning_rate: float | Schedule = 4e-3,
        delta_std: float | Schedule = 0.5,
        scale_noise: bool = True,
        resample_freq: int | None = 50,
        local_behaviour: bool = True,
        relabel_std: float | None = 0.2,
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
    def paper(cls, policy: str | type[ThetaPolicy], env: GymEnv | str, **kwargs: Any) -> "PSVF":
        """The published algorithm, with its settings for Swimmer. Keywords replace them."""
        own = {"critic_learning_rate": 1e-4, "gamma": 0.999, "local_behaviour": False}
        return cls(policy, env, **with_overrides({**TEMPORAL_DIFFERENCE, **own}, kwargs))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("local_behaviour", self.local_behaviour)

    def _action_size(self) -> int:
        return self.policy.head.behaviour_size if self.local_behaviour else 0

    def _taken(self, batch: Transitions) -> th.Tensor:
        return self._chosen(batch.outputs)

    def _chosen(self, outputs: th.Tensor) -> th.Tensor:
        return self.policy.head.behaviour(outputs) if self.local_behaviour else outputs[..., :0]

    def _objective(self, batch: Transitions, outputs: th.Tensor, encoding: th.Tensor) -> th.Tensor:
        """E_s[V(s, θ)]."""
        return self.critic(batch.rows[None], self._chosen(outputs), encoding).mean()

"""Stochastic PAVF: an off-policy actor-critic with Q(s, a, θ)."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_flag, check_number
from sb3_pbvf.common.replay_buffer import Transitions
from sb3_pbvf.common.temporal_difference import TemporalDifferenceAlgorithm
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.box_heads import GaussianHead


class StochasticPAVF(TemporalDifferenceAlgorithm):
    """
    The parameter-based action value function of Faccio, Kirsch and Schmidhuber (2021), for a stochastic policy.

    The actor's gradient is E_{s, a ~ π_b}[π(a|s) / π_b(a|s) · (Q ∇θ log π(a|s) + ∇θ Q)].

    :param theta_gradient: Keep the ∇θ Q term. Without it, this is the gradient of Degris et al. (2012).
    :param reparameterize: For a Gaussian policy, estimate that gradient without weights, by differentiating Q
        through fresh actions. Softmax and mixture policies always use the weights.
    :param max_ratio: Truncate the importance weights here, which trades variance for bias; None does not.

    The other arguments are those of ``TemporalDifferenceAlgorithm``, and SB3's.
    """

    defaults = TemporalDifferenceAlgorithm.defaults | {
        "policy_kwargs": {"activation_fn": th.nn.ReLU, "stochastic": True}
    }
    theta_gradient: bool
    reparameterize: bool
    max_ratio: float | None

    def __init__(
        self,
        policy: str | type[ThetaPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1.5e-3,
        critic_learning_rate: float | Schedule = 4e-3,
        delta_std: float | Schedule = 0.5,
        scale_noise: bool = True,
        resample_freq: int | None = 50,
        theta_gradient: bool = True,
        relabel_std: float | None = 0.2,
        reparameterize: bool = True,
        max_ratio: float | None = 10.0,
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

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("theta_gradient", self.theta_gradient)
        check_flag("reparameterize", self.reparameterize)
        if self.max_ratio is not None:
            check_number("max_ratio", self.max_ratio, 1)

    def _setup_algorithm(self) -> None:
        if not self.policy.head.stochastic:
            raise ValueError("StochasticPAVF needs a stochastic policy: use PAVF for a deterministic one")
        super()._setup_algorithm()

    def _action_size(self) -> int:
        return self.policy.head.feature_size

    def _taken(self, batch: Transitions) -> th.Tensor:
        return self.policy.head.features(batch.actions)

    def _chosen(self, outputs: th.Tensor) -> th.Tensor:
        head = self.policy.head
        actions: np.ndarray = head.sample(to_numpy(outputs), self.rng).astype(head.action_dtype)
        return head.features(th.as_tensor(actions, device=outputs.device))

    def _first_actions(self, behaviour: th.Tensor) -> th.Tensor:
        # A fixed sample, so that an estimate is the same each time it is asked for.
        return self.policy.head.sample_features(behaviour, 64, np.random.default_rng(0))

    def _teach(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        # The fresh actions are the student's draws: teaching must not change the rest of this model's run.
        own, self.rng = self.rng, rng
        try:
            super()._teach(student, n_steps, rng)
        finally:
            self.rng = own

    def _objective(self, batch: Transitions, outputs: th.Tensor, encoding: th.Tensor) -> th.Tensor:
        head, rows = self.policy.head, batch.rows[None]
        encoding = encoding if self.theta_gradient else encoding.detach()
        if self.reparameterize and isinstance(head, GaussianHead):
            return self.critic(rows, head.features(head.sample(outputs, self.rng)).float(), encoding).mean()
        # A surrogate: the weight and the advantage are constants, and the gradient flows through log π and Q.
        log_probs = head.distribution(outputs).log_prob(batch.actions)
        values = self.critic(rows, self._taken(batch)[None], encoding)
        with th.no_grad():
            ratios = (log_probs - head.distribution(batch.outputs).log_prob(batch.actions)).exp()
            ratios = ratios.clamp_max(self.max_ratio or th.finfo(ratios.dtype).max)
            # The value of the mean action depends on the state alone, so subtracting it adds no bias.
            advantages = values - self.critic(rows, head.behaviour(outputs)[..., : head.feature_size], encoding)
        return (ratios * (advantages * log_probs + values)).mean()

"""REINFORCE: the Monte Carlo policy gradient, from whole episodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_choice, check_count, check_finite, check_flag, check_memory
from sb3_pbvf.common.base import ThetaAlgorithm
from sb3_pbvf.common.collector import Segment
from sb3_pbvf.common.start_order import StartOrder
from sb3_pbvf.policies import PolicyLike, ThetaPolicy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.reinforce.estimators import Trajectory, episode_gradients, mean_baselines, optimal_baselines, step_returns
from sb3_pbvf.reinforce.ladder import NoiseLadder, is_fresh_gaussian
from sb3_pbvf.reinforce.state_value import StateValue

# Per episode and parameter: its gradient and its graph; and for the optimal baseline, sums in double precision.
_GRADIENT_BYTES, _OPTIMAL_GRADIENT_BYTES = 32, 80


class REINFORCE(ThetaAlgorithm):
    """
    Williams's REINFORCE: ascend (1/N) Σ_j Σ_t ∇θ log π(a_t | s_t) (G − b) over N whole episodes.

    :param n_episodes: N, the episodes per update; at least one per environment is used.
    :param reward_to_go: Weigh each step by the rewards that follow it, and not by the whole trajectory's.
    :param discount_gradient: Under reward-to-go, multiply step t's term by γ^t, which the exact gradient of the
        discounted return needs.
    :param baseline: None, ``"mean"`` of the other episodes, variance-``"optimal"`` per parameter, or a learned
        state ``"value"``.
    :param critic_learning_rate: Of the learned state value. May be a schedule.
    :param ent_coef: Weight of each step's entropy bonus. May be a schedule.
    :param inverse_temperature: β of a softmax policy, if not the policy's own. May be a schedule.
    :param initial_weights: Where to start: a policy, its ``state_dict``, or a theta that reads raw observations, which
        then stay raw.
    """

    schedules = ("learning_rate", "critic_learning_rate", "ent_coef")
    defaults = {  # noqa: RUF012
        "policy_kwargs": {"stochastic": True},
        "critic_kwargs": {
            "net_arch": [64, 64],
            "activation_fn": th.nn.ReLU,
            "layer_norm": False,
            "normalize_targets": True,
            "theta_decay": 0.0,
        },
    }
    saved_parts = ("state_value", "state_value.optimizer")
    rebuilt_parts = ("_batch", "_batch_policy", "_running", "_order", "_wanted")

    def __init__(
        self,
        policy: PolicyLike,
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-3,
        n_episodes: int = 4,
        gamma: float = 0.99,
        reward_to_go: bool = True,
        discount_gradient: bool = False,
        baseline: str | None = "value",
        critic_learning_rate: float | Schedule = 3e-3,
        ent_coef: float | Schedule = 0.0,
        inverse_temperature: float | Schedule | None = None,
        initial_weights: ThetaPolicy | Mapping[str, th.Tensor] | np.ndarray | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.n_episodes, self.reward_to_go, self.discount_gradient = n_episodes, reward_to_go, discount_gradient
        self.baseline, self.ent_coef, self.inverse_temperature = baseline, ent_coef, inverse_temperature
        self.initial_weights = initial_weights
        super().__init__(
            policy, env, learning_rate=learning_rate, critic_learning_rate=critic_learning_rate, gamma=gamma,
            stats_window_size=stats_window_size, tensorboard_log=tensorboard_log, policy_kwargs=policy_kwargs,
            verbose=verbose, seed=seed, device=device, _init_setup_model=_init_setup_model,
        )  # fmt: skip
        # A plain list, so that no checkpoint names the class.
        self._ladder: list[Any] = list(NoiseLadder(is_open="log_std_init" not in (policy_kwargs or {})))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.baseline = None if self.baseline == "none" else self.baseline
        check_choice("baseline", self.baseline, (None, "mean", "optimal", "value"))
        check_count("n_episodes", self.n_episodes)
        if self.baseline in ("mean", "optimal") and self._batch_size < 2:
            raise ValueError(
                f"The {self.baseline} baseline comes from the other episodes: `n_episodes` must be 2 or more"
            )
        check_flag("reward_to_go", self.reward_to_go)
        check_flag("discount_gradient", self.discount_gradient)

    @property
    def _batch_size(self) -> int:
        return max(self.n_episodes, self.n_envs)

    def _setup_algorithm(self) -> None:
        if not self.policy.action_dist.stochastic:
            raise ValueError("REINFORCE needs a stochastic policy")
        self.policy.network.require_gradient("REINFORCE")
        if self.initial_weights is not None and not self._lifetime_steps:
            self._warm_start(self.initial_weights)
        self.initial_weights = None
        self._set_temperature()
        kwargs = self._critic_kwargs(self.defaults["critic_kwargs"], None, StateValue)
        self.state_value = StateValue(self.policy, self._returns_of, **kwargs) if self.baseline == "value" else None
        self.critic_optimizer = self.state_value.optimizer if self.state_value else None
        self._batch: list[Trajectory] = []
        self._batch_policy: ThetaBatch | None = None

    def _warm_start(self, weights: Any) -> None:
        if isinstance(weights, (str, float, int)):
            raise ValueError(f"`initial_weights` must be a policy, its state_dict or a vector, not {weights!r}")
        weights = weights.state_dict() if isinstance(weights, ThetaPolicy) else weights
        if isinstance(weights, Mapping):
            if (shape := tuple(weights["theta"].shape)) != self.policy.theta.shape:
                raise ValueError(
                    f"`initial_weights` has {shape[0]} parameters, and this policy {len(self.policy.theta)}"
                )
            self.policy.load_state_dict(weights)
        else:
            self.policy.load_from_vector(weights)
            self.policy.normalizer.freeze()
        check_finite("`initial_weights`", self.policy.parameters_to_vector())

    def _set_temperature(self) -> None:
        if self.inverse_temperature is not None:
            self.policy.action_dist.set_inverse_temperature(self._scheduled("inverse_temperature"))

    def _check_memory(self) -> None:
        n, size = self._batch_size, self.policy.network.size
        needed = n * size * (_OPTIMAL_GRADIENT_BYTES if self.baseline == "optimal" else _GRADIENT_BYTES)
        check_memory(f"The gradients of {n:,} episodes and {size:,} parameters", needed, "Lower `n_episodes`.")

    def _begin_collecting(self, first_obs: np.ndarray) -> None:
        self.policy.prime(first_obs)
        self._begin_batch()

    def _begin_batch(self) -> None:
        """The batch is the first episodes to start from now on. The others only keep their environments busy."""
        assert self._collector is not None
        self._wanted = range(0)
        first = self._collector.switch_policies()
        self._running: dict[int, list[Segment]] = {}
        self._order: StartOrder[Trajectory] = StartOrder(first, math.inf)
        self._wanted = range(first, first + self._batch_size - len(self._batch))

    def _collect(self, callback: BaseCallback) -> bool:
        current = self.policy.snapshot()
        if self._batch_policy is None or not all(map(np.array_equal, current, self._batch_policy, strict=True)):
            # The policy has changed, so nothing that the old one did or is doing may be used.
            self._batch, self._batch_policy = [], current
            self._set_temperature()
            self._begin_batch()
        return super()._collect(callback)

    def next_policy(self) -> tuple[ThetaBatch, float]:
        assert self._batch_policy is not None
        return self._batch_policy, math.inf

    def store(self, segment: Segment) -> None:
        if segment.episode not in self._wanted:
            return
        self._running.setdefault(segment.episode, []).append(segment)
        if segment.done:
            parts = [(part.obs[:-1], part.actions, part.rewards) for part in self._running.pop(segment.episode)]
            self._batch += self._order.finish(
                segment.episode, Trajectory(*map(np.concatenate, zip(*parts, strict=True)))
            )

    def update_is_due(self) -> bool:
        return len(self._batch) >= self._batch_size

    def _returns_of(self, rewards: np.ndarray) -> np.ndarray:
        return step_returns(rewards, self.gamma, self.reward_to_go)

    def gradient_estimates(self, batch: Sequence[Trajectory]) -> th.Tensor:
        """Each episode's estimate of the policy gradient, (episodes, parameters)."""
        returns = [self._returns_of(trajectory.rewards) for trajectory in batch]
        advantages = np.concatenate(returns)
        if self.state_value is not None and self.state_value.horizon:
            advantages -= self.state_value.baselines(batch)
        elif self.baseline in ("mean", "value"):
            # The mean also stands in for a state value that has not been fitted yet.
            advantages -= np.concatenate(mean_baselines(returns, per_step=self.reward_to_go))
        discount = self.gamma if self.reward_to_go and self.discount_gradient else 1.0
        emphasis = np.concatenate([discount ** np.arange(len(own)) for own in returns])
        ent_coef = self._scheduled("ent_coef")
        if self.baseline != "optimal":
            return episode_gradients(self.policy, batch, [emphasis * advantages], ent_coef)[0]
        gradients, scores = episode_gradients(self.policy, batch, [emphasis * advantages, emphasis], ent_coef)
        return (gradients - optimal_baselines(gradients, scores) * scores).float()

    def train(self) -> None:
        """One step along the batch's gradient, and then everything that must not have seen the batch before."""
        batch, self._batch, self._batch_policy = self._batch, [], None
        if self._descend_ladder(batch):
            return
        estimates = self.gradient_estimates(batch)
        self.policy.theta.grad = -estimates.mean(0)
        self.policy.step(NoiseLadder(*self._ladder).step_share)
        self._record({"gradient_norm": float(self.policy.theta.grad.norm())})
        if len(batch) > 1:
            self._record({"gradient_variance": float(estimates.double().var(0).sum()) / len(batch)})
        self.policy.observe(np.concatenate([trajectory.obs for trajectory in batch]))
        if self.state_value is not None:
            self._record({"value_loss": self.state_value.fit(batch, self.rng)})

    def _descend_ladder(self, batch: Sequence[Trajectory]) -> bool:
        """Whether the batch was spent on sizing the noise."""
        ladder, learns = NoiseLadder(*self._ladder), self._scheduled("learning_rate") > 0
        if is_spent := ladder.is_open and learns and is_fresh_gaussian(self.policy):
            self._ladder = list(ladder.after([float(own.rewards.sum()) for own in batch], self.policy))
        return is_spent

    def _set_learning_rates(self, progress_remaining: float | None = None) -> None:
        super()._set_learning_rates(progress_remaining)
        # Environments that enlarge the batch leave fewer updates, whose gradients are that much less noisy.
        for group in self.policy.optimizer.param_groups:
            group["lr"] *= (self._batch_size / self.n_episodes) ** 0.5

    def _export_experience(self) -> dict[str, np.ndarray]:
        if not self._batch or self._batch_policy is None:
            return {}
        steps = Trajectory(*map(np.concatenate, zip(*self._batch, strict=True)))
        ends = np.cumsum([len(trajectory.rewards) for trajectory in self._batch])
        return {**steps._asdict(), **self._batch_policy._asdict(), "ends": ends}

    def _restore_experience(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays:
            fields = [np.split(arrays[name], arrays["ends"][:-1]) for name in Trajectory._fields]
            self._batch = [Trajectory(*own) for own in zip(*fields, strict=True)]
            self._batch_policy = ThetaBatch(*(arrays[name] for name in ThetaBatch._fields))

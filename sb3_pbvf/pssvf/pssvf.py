"""PSSVF: policy search through a critic V(θ) of whole episodes."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pbvf.checks import check_choice, check_count, check_flag, check_memory, check_number
from sb3_pbvf.common.collector import Collector, Segment
from sb3_pbvf.common.start_order import StartOrder
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.interrupts import complete
from sb3_pbvf.parameter_based import with_overrides
from sb3_pbvf.policies import PolicyLike
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.policies.observations import ObservationLayout
from sb3_pbvf.pssvf.adaptation import WIDEST_NOISE
from sb3_pbvf.pssvf.adaptive_search import AdaptiveSearch
from sb3_pbvf.pssvf.episodes import Episode, EpisodeMemory, episode_bytes
from sb3_pbvf.pssvf.equations import merged_updates, step_length
from sb3_pbvf.pssvf.offline_algorithm import OfflineEpisodeAlgorithm
from sb3_pbvf.pssvf.search import CROWD, SearchSettings
from sb3_pbvf.pssvf.settings import DEFAULTS, PAPER
from sb3_pbvf.pssvf.starts import GroupSeeds, SharedStarts
from sb3_pbvf.pssvf.value import EpisodeCritic, FitSettings, MlpEpisodeCritic
from sb3_pbvf.pssvf.window import GaussianProcessCritic
from sb3_pbvf.pssvf.workers import EpisodeWorkers, WorkerCollector

# Finished episodes per environment that may wait for an older one. That is about three episodes' time: all but the
# longest are taken in the order of starting, and those cannot hold up learning. More than a window of
# them would arrive too late, and all at once.
_PATIENCE = 3
# Later in a run, updates merge until they have this many steps, or one in so many of all episodes. The few new episodes
# then change the critic too little to pay for a fit.
_MERGED_STEPS, _MERGED_SHARE = 1500, 16
# In a crowd, at most so many updates pass while an episode runs, since it reports on an ever older centre. Later in a
# run each takes one in so many of all episodes, up to half the window.
_UPDATES_PER_ROUND, _CROWDED_SHARE = 8, 32
# Episodes of only a few steps merge up to this many, a quarter of the default window.
_MOST_MERGED = 64
# Of the Gaussian process's matrices, per pair of episodes.
_BYTES_PER_PAIR = 40
# Among few inputs, a nearly linear layer has few distinct features. So `init_gain` is at least so much over their
# number, up to a limit beyond which the units saturate.
_GAIN_TIMES_INPUTS, _MOST_GAIN = 7.2, 2.4
# Of the episodes in the checkpoint of a large policy.
_CHECKPOINT_BYTES = 16e6
# Begins the names of the search's arrays in a checkpoint.
_SEARCH = "search."


class PSSVF(OfflineEpisodeAlgorithm):
    """
    The parameter-based start-state value function of Faccio, Kirsch and Schmidhuber (2021).

    Each episode runs a perturbed policy. A critic learns the return as a function of the policy's parameters, and the
    policy ascends the critic.

    :param learning_rate: Length of an update as a share of a perturbation's; without ``normalize_step``, the
        optimizer's rate. May be a schedule.
    :param delta_std: Size of the perturbations that explore. With ``"auto"``, the search measures the size and the step
        that the task needs, and the model's policy follows it as far as that proves good. A number or a schedule is
        used as it is.
    :param mirrored: Run each perturbation with both signs.
    :param episodes_per_start: Consecutive perturbations whose resets get the same seed. With 1, none is seeded.
    :param bias_warmup: Episodes over which the noise and steps of the biases grow to their full size.
    :param normalize_step: Take steps of a set length; otherwise use the policy's optimizer.
    :param n_episodes: Episodes per update. By default a pair, or more if they are short or run in parallel.
    :param actor_steps: Ascent steps per update.
    :param critic_type: ``"gp"`` for a Gaussian process, or ``"neural"``.
    :param encoding: How the critic sees a policy: its ``"flat"`` parameters, its actions in ``"probing"`` states, or
        through a subclass of ``Encoding``. By default, probing.
    :param window: Recent episodes on which the Gaussian process is fitted.
    :param buffer_size: Episodes kept: the window, and an even spread of older ones. By default 1,024, or fewer, down
        to the window, if they would take over 32 MB.
    :param gradient_steps: Of the neural critic, per update.
    :param batch_size: Episodes per step of the neural critic.
    :param critic_class: A subclass of ``EpisodeCritic``, in place of the one that ``critic_type`` names.
    :param alive_bonus_offset: Added to each reward in training, to cancel a bonus for merely staying alive.
    """

    defaults = DEFAULTS
    saved_parts = ("critic", "critic.optimizer")
    rebuilt_parts = ("memory", "search", "_perturber", "_errors", "_workers")
    gradient_steps: int

    def __init__(
        self,
        policy: PolicyLike,
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 0.1,
        delta_std: float | Schedule | str = "auto",
        scale_noise: bool = True,
        mirrored: bool = True,
        episodes_per_start: int = 4,
        bias_warmup: int = 220,
        normalize_step: bool = True,
        n_episodes: int | None = None,
        actor_steps: int = 2,
        critic_type: str = "gp",
        encoding: str | type[Encoding] | None = None,
        n_probes: int = 128,
        window: int = 256,
        buffer_size: int | None = None,
        critic_learning_rate: float | Schedule = 3e-3,
        gradient_steps: int = 10,
        batch_size: int = 32,
        critic_kwargs: dict[str, Any] | None = None,
        gamma: float = 1.0,
        alive_bonus_offset: float = 0.0,
        critic_class: type[EpisodeCritic] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.mirrored, self.episodes_per_start, self.bias_warmup = mirrored, episodes_per_start, bias_warmup
        self.normalize_step, self.n_episodes, self.actor_steps = normalize_step, n_episodes, actor_steps
        self.critic_type, self.window, self.alive_bonus_offset = critic_type, window, alive_bonus_offset
        self._n_new = 0
        super().__init__(
            policy, env, learning_rate=learning_rate, critic_learning_rate=critic_learning_rate, gamma=gamma,
            delta_std=delta_std, scale_noise=scale_noise, encoding=encoding, n_probes=n_probes, buffer_size=buffer_size,
            gradient_steps=gradient_steps, batch_size=batch_size, critic_class=critic_class,
            critic_kwargs=critic_kwargs, stats_window_size=stats_window_size, tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs, verbose=verbose, seed=seed, device=device, _init_setup_model=_init_setup_model,
        )  # fmt: skip

    @classmethod
    def paper(cls, policy: PolicyLike, env: GymEnv | str, **kwargs: Any) -> PSSVF:
        """The published algorithm, with its settings for CartPole. Keywords replace them."""
        return cls(policy, env, **with_overrides(PAPER, kwargs, policy))

    # The update.

    def train(self) -> None:
        """Size the noise by the new episodes, test the critic on them, fit it, and ascend it."""
        search, critic, n_new, self._n_new = self.search, self.critic, self._n_new, 0
        search.settings = self._search_settings
        search.adapt(n_new, critic.on_ranks)
        self._record({"delta_std": search.noise})
        if search.on_ladder or len(self.memory.recent(2)) < 2:
            return
        new = self.memory.recent(n_new)
        self._log_errors(new)
        critic.fit(self.memory, self._fit_settings)  # V(θ̃) ≈ the return of θ̃
        n_alone = self.n_episodes or self._episodes_for(self.defaults["n_episodes"]["steps"], new)
        n_updates = merged_updates(len(new), n_alone)
        length, taken = n_updates * step_length(search.settings.learning_rate, search.noise, n_alone), 0.0
        length *= (boost := search.step_boost)
        for _ in range(n_steps := round(self.actor_steps * n_updates**0.5 * boost**0.75)):  # θ ← θ + α ∇θ V(θ)
            gradient = critic.policy_gradient(th.as_tensor(search.centre().theta, device=self.device))
            taken += (own := length / n_steps * search.step_share(gradient, n_new / n_steps, critic.on_ranks))
            search.step(gradient, own)
        search.grow_biases()
        search.calibrate()
        self._record({"step_length": taken, "on_ranks": float(critic.on_ranks)} if self.normalize_step else {})
        self._log_value()

    @property
    def _fit_settings(self) -> FitSettings:
        search, sizes = self.search, (self.gradient_steps, self.batch_size)
        return FitSettings(self.rng, *sizes, search.centre(), search.noise, search.scales.is_warm)

    @property
    def _search_settings(self) -> SearchSettings:
        # The optimizer's steps have no length that could be adapted.
        delta_std = None if self.delta_std == "auto" and self.normalize_step else self._scheduled("delta_std")
        return SearchSettings(
            self._scheduled("learning_rate"), delta_std, self.mirrored, self.episodes_per_start, self.bias_warmup,
            self.normalize_step, self.alive_bonus_offset, self._progress_remaining(), self._n_parallel,
        )  # fmt: skip

    def _scheduled(self, name: str, progress_remaining: float | None = None) -> float:
        is_auto = name == "delta_std" and self.delta_std == "auto"
        return WIDEST_NOISE if is_auto else super()._scheduled(name, progress_remaining)

    def _whole_or_undone(self, change: Callable[[], None]) -> None:
        search, before = self.search, dict(vars(self.search))
        try:
            super()._whole_or_undone(change)
        except BaseException:
            complete(lambda: vars(search).update(before))
            raise

    def _follow_gamma(self) -> None:
        if self.gamma != self.memory.gamma:
            self.memory.discount(self.gamma)
            self.search.forget_returns()
            self._set_learning_rates(progress_remaining=1.0)
            self._whole_or_undone(lambda: self.critic.refit(self.memory, self._fit_settings))
        self._critic_gamma = self.gamma

    def _log_errors(self, new: list[Episode]) -> None:
        if new and self.critic.fitted:
            returns = [episode.total for episode in new]
            errors = self.critic.test(new) - returns
            self._errors.extend(zip(returns, errors.tolist(), strict=True))
            self._record({"prediction_error": float(np.abs(errors).mean())})

    @th.no_grad()
    def _log_value(self) -> None:
        self._record(
            {"predicted_value": float(self.critic.estimate(self.critic.encoding.of(self.policy.current()))[0])}
        )

    def dump_logs(self) -> None:
        returns, errors = np.reshape(self._errors, (-1, 2)).T
        if len(returns) > 1 and returns.var() > 0:
            self._record({"explained_variance": float(1 - errors.var() / returns.var())})
        super().dump_logs()

    # Set-up.

    def _resolve_defaults(self) -> None:
        is_new = "defaults" not in vars(self)
        super()._resolve_defaults()
        if is_new:
            own = self.defaults["policy_kwargs"]
            gain = min(_GAIN_TIMES_INPUTS / ObservationLayout(self.observation_space, True).size, _MOST_GAIN)
            own["init_gain"] = max(own["init_gain"], gain)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_choice("critic_type", self.critic_type, ("gp", "neural"))
        for name in "mirrored", "normalize_step":
            check_flag(name, getattr(self, name))
        for name in "episodes_per_start", "actor_steps", "gradient_steps":
            check_count(name, getattr(self, name))
        check_count("n_episodes", self.n_episodes, optional=True)
        check_count("bias_warmup", self.bias_warmup, 0)
        check_count("window", self.window, 2)
        check_count("buffer_size", self.buffer_size, 2, optional=True)
        check_number("alive_bonus_offset", self.alive_bonus_offset, -math.inf)

    def _setup_algorithm(self) -> None:
        limits = self.defaults["buffer_size"]
        capacity = self.buffer_size or max(
            min(int(limits["bytes"] / episode_bytes(self.policy)), limits["count"]), self.window
        )
        self._critic_gamma = self.gamma if self._critic_gamma is None else self._critic_gamma
        self.experience = self.memory = EpisodeMemory(self.policy, capacity, self.window, self._critic_gamma)
        encoding = self.encoding or self.defaults["encoding"]["linear" if self.policy.network.is_linear else "deep"]
        is_neural = self.critic_type == "neural"
        if isinstance(self.critic_class, type):
            is_neural = not issubclass(self.critic_class, GaussianProcessCritic)
        defaults = self.defaults["critic_kwargs"][
            "neural" if is_neural else "flat" if encoding == "flat" else "probing"
        ]
        own = MlpEpisodeCritic if is_neural else GaussianProcessCritic
        self._setup_critic(EpisodeCritic, own, defaults, encoding, self.alive_bonus_offset)
        self._workers: WorkerCollector | None = None
        self.search = AdaptiveSearch(self._perturber, self.memory, self._search_settings)
        self._errors: deque[tuple[float, float]] = deque(maxlen=self._stats_window_size)

    def _check_memory(self) -> None:
        capacity, size = self.memory.capacity, self.policy.network.size
        # Saving, and fitting to flat thetas, hold a second copy.
        needed = 2 * capacity * episode_bytes(self.policy) + _BYTES_PER_PAIR * self.memory.window**2
        check_memory(f"{capacity:,} episodes of {size:,} parameters", needed, "Lower `buffer_size` or `window`.")

    # Collecting.

    def set_workers(self, workers: EpisodeWorkers | None) -> None:
        """Have ``learn`` hand whole episodes to ``workers``; None goes back to the model's own environment."""
        seeds = GroupSeeds(self.rng, self.search.groups, self.episodes_per_start > 1)
        self._workers = WorkerCollector(self, workers, seeds) if workers else None
        self._collector = None

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As SB3's. Any workers are let go, since they run the previous environment."""
        super().set_env(env, force_reset)
        if self._workers is not None:
            self.set_workers(None)

    def _active_collector(self) -> Collector:
        return self._workers or super()._active_collector()

    def _begin_collecting(self, first_obs: np.ndarray) -> None:
        assert self._collector is not None and self.env is not None
        patience = min(_PATIENCE * self.n_envs, max(self.window, self.n_envs))
        self._n_new += self.memory.begin(StartOrder(self._workers.n_finished if self._workers else 0, patience))
        if self._workers is None and self.episodes_per_start > 1:
            self._collector.watch.auto_reset = SharedStarts.of(self.env, self.search.groups)
        self.search.settings = self._search_settings
        self.search.begin(first_obs)

    def _collect(self, callback: BaseCallback) -> bool:
        self._follow_gamma()
        self.search.settings = self._search_settings
        return super()._collect(callback)

    def _close_call(self) -> None:
        if (self._n_parallel > 1 or self.search.origin) and self.search.adapts:
            if self._collector is not None:
                self._collector.flush()
            self._whole_or_undone(lambda: self.search.close_call(self.critic.on_ranks))

    def next_policy(self) -> tuple[ThetaBatch, float]:
        return self.search.draw(), math.inf

    def store(self, segment: Segment) -> None:
        self._n_new += self.search.record(segment, self.rng)

    @property
    def _n_parallel(self) -> int:
        return self._workers.n_parallel if self._workers else self.n_envs

    def _episodes_for(self, n_steps: int, new: list[Episode], most: int | None = None) -> int:
        """How many episodes like these an update should wait for, to have so many steps."""
        n_needed = math.ceil(n_steps * len(new) / max(sum(episode.length for episode in new), 1))
        return min(max(n_needed, 2), most or self.defaults["n_episodes"]["most"])

    def update_is_due(self) -> bool:
        n_new, limits = self._n_new, self.defaults["n_episodes"]
        if self.n_episodes is not None or len(self.memory) < 2:
            return len(self.memory) >= 2 and n_new >= (self.n_episodes or 0)
        if self.search.on_ladder:
            return self.search.rung_has_ended()
        is_paired = self._n_parallel > 1 or self.search.pair_has_ended
        if n_new < max(min(self._n_parallel // 2, 2 * limits["most"]), 2) or not is_paired:
            return False
        n_crowded = max(self._n_parallel // _UPDATES_PER_ROUND, self.memory.n_seen // _CROWDED_SHARE)
        if self._n_parallel > CROWD and n_new < min(n_crowded, self._n_parallel, self.window // 2):
            return False
        new = self.memory.episodes[-n_new:]
        n_merged = max(self._episodes_for(_MERGED_STEPS, new), self._episodes_for(limits["steps"], new, _MOST_MERGED))
        n_merged = min(n_merged, self.memory.n_seen // _MERGED_SHARE)
        return n_new >= max(self._episodes_for(limits["steps"], new), n_merged)

    # Checkpoints.

    def _export_experience(self) -> dict[str, np.ndarray]:
        arrays, n_bytes = super()._export_experience(), episode_bytes(self.policy)
        if self.buffer_size is None and len(self.memory) * n_bytes > self.defaults["buffer_size"]["bytes"]:
            # Only the window has made the memory so large.
            arrays = {name: own[-max(int(_CHECKPOINT_BYTES / n_bytes), 2) :] for name, own in arrays.items()}
        return arrays | {_SEARCH + name: own for name, own in self.search.export().items()}

    def _restore_experience(self, arrays: dict[str, np.ndarray]) -> None:
        if state := {name.removeprefix(_SEARCH): arrays.pop(name) for name in list(arrays) if name.startswith(_SEARCH)}:
            self.search.restore(state)
        super()._restore_experience(arrays)

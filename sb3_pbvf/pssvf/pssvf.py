"""PSSVF: policy search through a critic V(θ) of whole episodes."""

import math
import os
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn

from sb3_pbvf.checks import check_choice, check_count, check_flag, check_memory, check_number
from sb3_pbvf.common.collector import PARTIAL, Collector, Segment
from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.common.parameter_based import ParameterBasedAlgorithm, read_arrays
from sb3_pbvf.common.presets import START_STATE, with_overrides
from sb3_pbvf.common.start_order import StartOrder
from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.critics.encodings import make_encoding
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.heads import SoftmaxHead
from sb3_pbvf.policies.network import Policies
from sb3_pbvf.pssvf.ascent import climb
from sb3_pbvf.pssvf.critics import EpisodeCritic, GaussianProcessCritic, NeuralCritic
from sb3_pbvf.pssvf.episodes import (
    STATES_PER_EPISODE,
    Episode,
    EpisodeMemory,
    complete_data,
    episodes_of,
    policies_of,
    states_of,
)
from sb3_pbvf.pssvf.history import HistoryCritic, TrendCritic
from sb3_pbvf.pssvf.starts import GroupSeeds, SharedStarts
from sb3_pbvf.pssvf.workers import EpisodeWorkers, WorkerCollector

_DEFAULTS: dict[str, Any] = {
    "policy_kwargs": {"init_gain": 2.4},
    "critic_kwargs": {
        "flat": {"length_scale": 3.2, "noise": 0.05, "favour_best": True, "read_starts": True},
        # A smoother process suits the deep policies that probing serves.
        "probing": {"length_scale": 4.2, "noise": 0.025, "favour_best": True, "read_starts": True},
        "neural": {
            "net_arch": [64, 64],
            "activation_fn": nn.SiLU,
            "layer_norm": False,
            "normalize_targets": True,
            "theta_decay": 0.0,
        },
    },
    "encoding": {"linear": "flat", "deep": "probing", "history": "probing"},
    "buffer_size": {"count": 1024, "bytes": 32e6},
    # Short episodes are gathered until they amount to this much, so that updates never outweigh the environment.
    "n_episodes": {"steps": 200, "most": 16},
}
# Finished episodes per environment that may wait for an older one. That is about three episodes' time: all but the
# longest are taken in the order of starting, and those cannot hold up learning.
_PATIENCE = 3
# Rounds of `gradient_steps` in which the neural critic is fitted to data that it has not trained on.
_REFITTING_ROUNDS = 200
_N_STARTS = 8


class PSSVF(ParameterBasedAlgorithm):
    """
    The parameter-based start-state value function of Faccio, Kirsch and Schmidhuber (2021).

    Each episode runs a perturbed policy. A critic learns the return as a function of the policy's parameters, and the
    policy climbs the critic.

    :param learning_rate: Length of an update as a share of a perturbation's; without ``normalize_step``, the
        optimizer's rate. May be a schedule.
    :param delta_std: Size of the perturbations. May be a schedule.
    :param scale_noise: Read ``delta_std`` as the change of the policy's outputs, and not of each parameter.
    :param mirrored: Run each perturbation with both signs.
    :param episodes_per_start: Consecutive episodes whose resets get the same seed. With 1, none is seeded.
    :param bias_warmup: Episodes over which the noise and steps of the biases grow to their full size.
    :param normalize_step: Take steps of a set length; otherwise use the policy's optimizer.
    :param n_episodes: Episodes per update. By default a pair, or more if they are short or run in parallel.
    :param actor_steps: Ascent steps per update.
    :param critic_type: ``"gp"`` for a Gaussian process, or ``"neural"``.
    :param encoding: How the critic sees a policy: ``"flat"`` parameters, or its actions in ``"probing"`` states. By
        default, flat while training a linear policy, and probing for all else.
    :param n_probes: Number of probing states.
    :param window: Recent episodes on which the Gaussian process is fitted.
    :param buffer_size: Episodes kept: the window, and an even spread of older ones. By default 1,024, or fewer, down
        to the window, if they would take over 32 MB.
    :param critic_learning_rate: Of the neural critic. May be a schedule.
    :param gradient_steps: Of the neural critic, per update.
    :param batch_size: Episodes per step of the neural critic.
    :param critic_kwargs: For ``GaussianProcessCritic`` or ``ValueNetwork``.
    :param gamma: Discount of the return.
    :param alive_bonus_offset: Added to each reward in training, to cancel a bonus for merely staying alive.

    The other arguments are SB3's.
    """

    schedules = ("learning_rate", "delta_std", "critic_learning_rate")
    defaults = _DEFAULTS
    scale_noise: bool
    mirrored: bool
    episodes_per_start: int
    bias_warmup: int
    normalize_step: bool
    n_episodes: int | None
    actor_steps: int
    critic_type: str
    encoding: str | None
    n_probes: int
    window: int
    buffer_size: int | None
    gradient_steps: int
    batch_size: int
    critic_kwargs: dict[str, Any] | None
    gamma: float
    alive_bonus_offset: float

    def __init__(
        self,
        policy: str | type[ThetaPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 0.1,
        delta_std: float | Schedule = 0.5,
        scale_noise: bool = True,
        mirrored: bool = True,
        episodes_per_start: int = 4,
        bias_warmup: int = 220,
        normalize_step: bool = True,
        n_episodes: int | None = None,
        actor_steps: int = 2,
        critic_type: str = "gp",
        encoding: str | None = None,
        n_probes: int = 64,
        window: int = 256,
        buffer_size: int | None = None,
        critic_learning_rate: float | Schedule = 3e-3,
        gradient_steps: int = 10,
        batch_size: int = 32,
        critic_kwargs: dict[str, Any] | None = None,
        gamma: float = 1.0,
        alive_bonus_offset: float = 0.0,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self._n_new = 0  # Stored episodes that the critic has not trained on.
        super().__init__(locals())

    @classmethod
    def paper(cls, policy: str | type[ThetaPolicy], env: GymEnv | str, **kwargs: Any) -> "PSSVF":
        """The published algorithm, with its settings for CartPole. Keywords replace them."""
        published = dict(START_STATE)
        if kwargs.get("critic_type", "neural") == "neural":
            published["critic_kwargs"] = {"net_arch": [64, 64], "activation_fn": nn.ReLU, "normalize_targets": False}
        return cls(policy, env, **with_overrides(published, kwargs))

    def _check_arguments(self) -> None:
        check_choice("critic_type", self.critic_type, ("gp", "neural"))
        check_choice("encoding", self.encoding, (None, "flat", "probing"))
        for name in "scale_noise", "mirrored", "normalize_step":
            check_flag(name, getattr(self, name))
        for name in "episodes_per_start", "actor_steps", "n_probes", "gradient_steps", "batch_size":
            check_count(name, getattr(self, name))
        check_count("n_episodes", self.n_episodes, optional=True)
        check_count("bias_warmup", self.bias_warmup, 0)
        check_count("window", self.window, 2)
        check_count("buffer_size", self.buffer_size, 2, optional=True)
        check_number("gamma", self.gamma, 0, 1)
        check_number("alive_bonus_offset", self.alive_bonus_offset, -math.inf)

    def _episode_bytes(self) -> int:
        layout = self.policy.layout
        return 4 * self.policy.network.size + layout.size * (16 + STATES_PER_EPISODE * layout.dtype.itemsize)

    def _setup_algorithm(self) -> None:
        limits = self.defaults["buffer_size"]
        fitting = min(int(limits["bytes"] / self._episode_bytes()), limits["count"])
        capacity = self.buffer_size or max(fitting, self.window)
        self._critic_gamma = self.gamma if self._critic_gamma is None else self._critic_gamma
        self.memory = EpisodeMemory(capacity, self.window)
        self._perturber = Perturber(self.policy, self.scale_noise, self.rng)
        self._errors: deque[tuple[float, float]] = deque(maxlen=self._stats_window_size)
        self._histories: dict[tuple[type, bool], HistoryCritic] = {}
        self._remote: WorkerCollector | None = None
        self._running: dict[int, Episode] = {}
        self._order: StartOrder[Episode] = StartOrder()
        encoding = self.encoding or self.defaults["encoding"]["linear" if self.policy.network.is_linear else "deep"]
        shared = make_encoding(encoding, self.policy, self.n_probes), self.alive_bonus_offset, self.device, self.rng
        defaults = self.defaults["critic_kwargs"][encoding if self.critic_type == "gp" else "neural"]
        kwargs = self._critic_kwargs(defaults, self.critic_kwargs)
        self.critic: EpisodeCritic
        if self.critic_type == "gp":
            self.critic = GaussianProcessCritic(*shared, policy=self.policy, **kwargs)
        else:
            self.critic = NeuralCritic(
                *shared, gradient_steps=self.gradient_steps, batch_size=self.batch_size, **kwargs
            )

    def _check_memory(self) -> None:
        capacity, size = self.memory.capacity, self.policy.network.size
        # Saving, and fitting to flat thetas, hold a second copy.
        needed = 2 * capacity * self._episode_bytes() + 32 * self.memory.window**2 * (self.critic_type == "gp")
        check_memory(f"{capacity:,} episodes of {size:,} parameters", needed, "Lower `buffer_size` or `window`.")

    def _begin_collecting(self) -> None:
        assert self._collector is not None and self.env is not None
        for episode in self._order.drain():
            self._add(episode)
        self._drawn: list[Policies] = []
        self._running, self._order = {}, StartOrder(patience=_PATIENCE * self.n_envs)
        if self._remote is None:
            self._collector.watch.auto_reset = SharedStarts.of(self.env, self.episodes_per_start)
        else:
            self._order.next = self._remote.n_finished
        self._warm_biases()
        self._perturber.begin(self._collector.rows[0], self._typical_states() if self.memory else None)

    def _warm_biases(self) -> None:
        """A constant action brings quick small gains, which trap a search before it has found any feedback."""
        progress = self.memory.n_seen / self.bias_warmup if self.bias_warmup else 1.0
        self._perturber.scale_biases(min(max(progress**2, 0.1), 1.0))

    def _typical_states(self) -> np.ndarray:
        return states_of(self.memory.episodes[-8:])

    def set_workers(self, workers: EpisodeWorkers | None) -> None:
        """Have ``learn`` hand whole episodes to ``workers``; None goes back to the model's own environment."""
        if workers is None:
            self._remote = None
        elif self.env is None:
            raise ValueError("The model has no environment: pass one to `load`, or call `set_env`")
        else:
            self._remote = WorkerCollector(self, self.env, workers, GroupSeeds(self.rng, self.episodes_per_start))
        self._collector = None

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As SB3's. Any workers are let go, since they run the previous environment."""
        super().set_env(env, force_reset)
        if self._remote is not None:
            self.set_workers(None)

    def _active_collector(self) -> Collector:
        self._follow_gamma()
        return self._remote or super()._active_collector()

    def _abandon_episodes(self) -> None:
        if self._remote is not None:
            self._remote.abandon()
        super()._abandon_episodes()

    def _follow_gamma(self) -> None:
        """Bring the returns, and a critic that has learned them, to a changed discount."""
        if self.gamma == self._critic_gamma:
            return
        self.memory.discount(self.gamma)
        for episodes in self._running, self._order.held:
            episodes.update({number: own.discounted(self.gamma) or own for number, own in episodes.items()})
        self._n_new, self._histories = min(self._n_new, len(self.memory)), {}
        if isinstance(self.critic, NeuralCritic) and self.critic.fitted:
            self._whole_or_undone(self._refit)
        self._critic_gamma = self.gamma

    def _refit(self) -> None:
        if isinstance(self.critic, NeuralCritic) and self.memory:
            self.critic.set_learning_rate(self._scheduled("critic_learning_rate", 1.0))
            for _ in range(_REFITTING_ROUNDS):
                self.critic.fit(self.memory)

    def next_policy(self) -> tuple[Policies, float]:
        self._drawn = self._drawn or self._perturber.draw(self._scheduled("delta_std"), self.mirrored)
        return self._drawn.pop(), math.inf

    def store(self, segment: Segment) -> None:
        self.policy.observe(segment.rows)
        if segment.episode == PARTIAL:
            return
        assert self._critic_gamma is not None
        episode = self._running.pop(segment.episode, None) or Episode.of(segment.policy, segment.rows)
        episode.extend(segment.rows, segment.rewards, self._critic_gamma, self.rng)
        if segment.done:
            for released in self._order.finish(segment.episode, episode):
                self._add(released)
        else:
            self._running[segment.episode] = episode

    def _add(self, episode: Episode) -> None:
        self.memory.add(episode)
        self._n_new += 1
        self._histories = {}

    def update_is_due(self) -> bool:
        if self.n_episodes is not None:
            return self._n_new >= self.n_episodes and len(self.memory) >= 2
        n_parallel = self._remote.n_parallel if self._remote else self.n_envs
        if self._n_new < max(n_parallel // 2, 2) or (self.mirrored and self._n_new % 2 and self.n_envs == 1):
            return False
        steps = sum(episode.length for episode in self.memory.episodes[-self._n_new :])
        return steps >= self.defaults["n_episodes"]["steps"] or self._n_new >= self.defaults["n_episodes"]["most"]

    def train(self) -> None:
        """Test the critic on the new episodes, fit it, and climb it."""
        critic, n_new = self.critic, self._n_new
        self._n_new = 0
        if critic.fitted and n_new:
            self._log_errors(self.memory.episodes[-n_new:])
        if isinstance(critic, NeuralCritic):
            critic.set_learning_rate(self._scheduled("critic_learning_rate"))
        critic.fit(self.memory)
        states = self._typical_states()
        # More evidence earns a longer step, as the error of a mean falls with its root.
        length = self._scheduled("learning_rate") * self._scheduled("delta_std") * math.sqrt(max(n_new / 2, 1))
        for _ in range(self.actor_steps):
            gradient = critic.gradient(self.policy.current())
            if self.normalize_step:
                self._perturber.step(to_numpy(gradient), length / self.actor_steps, states)
            else:
                self.policy.theta.grad = -gradient[0]
                self.policy.optimizer.step()
        self._warm_biases()
        self._perturber.calibrate(states)
        with th.no_grad():
            self._record({"predicted_value": float(critic.value(critic.encoding(self.policy.current())))})

    def _log_errors(self, episodes: list[Episode]) -> None:
        returns = [episode.total for episode in episodes]
        errors = to_numpy(self.critic.value(self.critic.encode(episodes))) - returns
        self._errors.extend(zip(returns, errors.tolist(), strict=True))
        self._record({"prediction_error": float(np.abs(errors).mean())})

    def dump_logs(self) -> None:
        if len(self._errors) > 1:
            returns, errors = np.array(self._errors).T
            if returns.var() > 0:
                self._record({"explained_variance": float(1 - errors.var() / returns.var())})
        super().dump_logs()

    # The critic without an environment.

    def _global_critic(
        self, kind: type[HistoryCritic] = HistoryCritic, exact: bool = False
    ) -> HistoryCritic | NeuralCritic:
        """The critic of all that has been seen, where the Gaussian process of training knows only its window."""
        self._follow_gamma()
        if isinstance(self.critic, NeuralCritic) and self.critic.fitted and self.memory:
            return self.critic
        if isinstance(self.critic, NeuralCritic) or len(self.memory) < 2:
            raise ValueError("The critic has seen too few episodes: call `learn` or `learn_offline` first")
        exact = exact and isinstance(self.policy.head, SoftmaxHead)
        if (kind, exact) not in self._histories:
            encoding = make_encoding(
                self.encoding or self.defaults["encoding"]["history"], self.policy, 4 * self.n_probes, exact
            )
            self._histories[kind, exact] = kind(encoding, self.memory.episodes, self.device)
        return self._histories[kind, exact]

    @th.no_grad()
    def _estimate(self, candidates: list[Candidates], obs: Any, action: Any) -> tuple[th.Tensor, th.Tensor | None]:
        if obs is not None or action is not None:
            raise ValueError("PSSVF's critic V(θ) takes no `obs` or `action`")
        critic = self._global_critic(exact=True)
        encodings = th.cat([candidate.encode(critic.encoding) for candidate in candidates])
        return critic.estimate(encodings) if isinstance(critic, HistoryCritic) else (critic.value(encodings), None)

    def _teach(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        noise = rng.standard_normal((_N_STARTS, student.network.size), np.float32) * student.network.fan_in_scale()
        climb(
            self._global_critic(),
            student,
            student.theta.detach() + 0.3 * th.as_tensor(noise, device=self.device),
            n_steps,
        )

    def stored_policies(self) -> list[Policies]:
        return [episode.policy for episode in self.memory.episodes]

    def recorded_episodes(self) -> dict[str, np.ndarray]:
        """The kept episodes as arrays with a row each, ``theta`` and ``returns`` among them, for ``learn_offline``."""
        self._follow_gamma()
        return self.memory.export()

    def learn_offline(self, data: Any = None, n_steps: int | None = None) -> "PSSVF":
        """
        Add recorded episodes to the kept ones, fit the critic to all, and climb it. No environment step is taken.

        :param data: ``(theta, returns)`` arrays, a dict as ``recorded_episodes`` gives, or the path of either as an
            .npz file or saved buffer.
        :param n_steps: Ascent steps.
        """
        check_count("n_steps", n_steps, optional=True)
        self._follow_gamma()
        if data is not None:
            self._add_data(read_arrays(data) if isinstance(data, (str, os.PathLike)) else data)

        def update() -> None:
            self._refit()
            critic = self._global_critic(TrendCritic)
            best = sorted(self.memory.episodes, key=lambda episode: -episode.total)[:_N_STARTS]
            starts = self.policy.network.rebase(policies_of(best, self.device), *self.policy.current()[1:])
            climb(critic, self.policy, starts, n_steps)

        self._update(update)
        self._n_new = 0
        return self

    def _add_data(self, data: Any) -> None:
        episodes = episodes_of(complete_data(data, self.policy), self.gamma)
        if (n_episodes := len(self.memory) + len(episodes)) > self.memory.capacity:
            check_memory(f"{n_episodes:,} episodes", 2 * n_episodes * self._episode_bytes(), "Pass fewer.")
            self.buffer_size = self.memory.capacity = n_episodes
        for episode in episodes:
            self._add(episode)
        if not self.policy.normalizer.count:
            if isinstance(data, Mapping) and "states" in data:
                self.policy.observe(states_of(episodes))
            else:
                self.policy.normalizer.freeze()

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return super()._optimizers() + ([self.critic.optimizer] if isinstance(self.critic, NeuralCritic) else [])

    def _excluded_save_params(self) -> list[str]:
        rebuilt = "memory _perturber _errors _histories _remote _drawn _running _order"
        return super()._excluded_save_params() + rebuilt.split()

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        optimizer = ["critic.optimizer"] if self.critic_type == "neural" else []
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "critic", *optimizer], variables

    def _export_experience(self) -> dict[str, np.ndarray]:
        return self.memory.export()

    def _restore_experience(self, arrays: dict[str, np.ndarray]) -> None:
        assert self._critic_gamma is not None
        self.memory.restore(complete_data(arrays, self.policy) if arrays else {}, self._critic_gamma)
        self._n_new, self._histories = min(self._n_new, len(self.memory)), {}
        if self.memory and not self.policy.normalizer.count:
            self.policy.observe(states_of(self.memory.episodes))

    def _export_buffer(self) -> dict[str, np.ndarray]:
        return self.recorded_episodes()

    def _check_buffer(self, arrays: dict[str, np.ndarray]) -> None:
        self._follow_gamma()
        episodes_of(complete_data(arrays, self.policy), self.gamma)

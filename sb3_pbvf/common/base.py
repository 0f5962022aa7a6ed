"""What all five algorithms share: set-up, the learning loop and logs."""

import math
import time
import warnings
import zlib
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, configure_logger, safe_mean, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_pbvf.checks import check_count, check_number
from sb3_pbvf.common.arguments import full_docstring
from sb3_pbvf.common.checkpoints import Checkpointed
from sb3_pbvf.common.collector import CallbackLocals, Collector, Segment, VecEnvCollector
from sb3_pbvf.common.gym_vector import GymVectorEnv, is_vector_env
from sb3_pbvf.common.importing import model_from
from sb3_pbvf.common.resets import needs_reset
from sb3_pbvf.files import FORMAT_VERSION
from sb3_pbvf.interrupts import clone_state, complete
from sb3_pbvf.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy, PolicyLike
from sb3_pbvf.policies.actor import ActionNoise
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.module_policy import ModulePolicy, module_kwargs
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.policies.policies import ACTION_SPACES, policy_class_for

# Steps without an update after which `learn` warns: if there has never been one, and since the last.
_FIRST_UPDATE_WITHIN, _NEXT_UPDATE_WITHIN = 2000, 20_000


class ThetaAlgorithm(Checkpointed):
    """
    An SB3 algorithm over a ``ThetaPolicy``.

    A subclass says which policy runs next (``next_policy``), what to keep of its steps (``store``), when an update is
    due (``update_is_due``) and what it is (``train``).

    :param policy: ``"MlpPolicy"``, ``"LinearPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, ``"auto"`` to choose
        by the observation space, a subclass of ``ThetaPolicy``, or an ``nn.Module`` of your own, which maps a batch
        of raw observations to actions.
    :param env: A Gymnasium environment, its id, a VecEnv, or a Gymnasium VectorEnv.
    :param learning_rate: Of the policy. May be a schedule: a function of the remaining progress, from 1 to 0.
    :param critic_learning_rate: Of a neural critic. May be a schedule.
    :param gamma: Discount of the rewards.
    :param stats_window_size: Episodes over which the logged returns are averaged.
    :param tensorboard_log: A folder for TensorBoard's logs; None writes none.
    :param policy_kwargs: For the policy's constructor: see ``ThetaPolicy``.
    :param verbose: 0 prints nothing, and 1 prints the logs.
    :param seed: Of the weights, the noise and the environment.
    :param device: ``"cpu"``, ``"cuda"``, or ``"auto"``, which takes a GPU only for a feature extractor.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        policy.__name__: policy for policy in (LinearPolicy, MlpPolicy, CnnPolicy, MultiInputPolicy)
    }
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = ACTION_SPACES
    #: The arguments that may be functions of the remaining progress.
    schedules: ClassVar[tuple[str, ...]] = ("learning_rate", "critic_learning_rate")
    remedy_for_no_update: ClassVar[str] = (
        "Too few episodes ended: train for longer, use fewer environments, give them a TimeLimit, "
        "and evaluate on an environment of its own."
    )
    critic_optimizer: th.optim.Optimizer | None = None

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("sb3_pbvf."):
            cls.__doc__ = full_docstring(cls)

    def __init__(
        self, policy: PolicyLike, env: GymEnv | str | None, *, learning_rate: float | Schedule,
        critic_learning_rate: float | Schedule, gamma: float, stats_window_size: int, tensorboard_log: str | None,
        policy_kwargs: dict[str, Any] | None, verbose: int, seed: int | None, device: th.device | str,
        _init_setup_model: bool,
    ) -> None:  # fmt: skip
        check_count("stats_window_size", stats_window_size)
        if not isinstance(policy_kwargs or {}, dict):
            raise ValueError(f"`policy_kwargs` must be a dict, not {policy_kwargs!r}")
        if isinstance(policy, nn.Module):
            policy_kwargs = module_kwargs(policy, policy_kwargs or {})
            policy = ModulePolicy
        elif isinstance(policy, type) and issubclass(policy, nn.Module) and not issubclass(policy, BasePolicy):
            raise ValueError(f"Pass an instance of the module, such as {policy.__name__}(), and not its class")
        super().__init__(
            MlpPolicy if policy == "auto" else policy, env, learning_rate, dict(policy_kwargs or {}), stats_window_size,
            tensorboard_log, verbose, device, support_multi_env=True, seed=seed,
            supported_action_spaces=self.action_spaces,
        )  # fmt: skip
        if policy == "auto" and self.env is not None:
            self.policy_class = policy_class_for(self.observation_space)
        net_arch = self.policy_kwargs.get("net_arch")
        if isinstance(net_arch, list) and len(net_arch) == 1 and isinstance(net_arch[0], dict):
            # SB3's older form, which its `load` rewrites in the same way.
            self.policy_kwargs["net_arch"] = net_arch[0]
        self.critic_learning_rate, self.gamma = critic_learning_rate, gamma
        self._device_is_auto = device == "auto"
        self._format_version = FORMAT_VERSION
        self._algorithm = type(self).__name__
        # Counts on when SB3's counters restart, and so keeps a loaded model from replaying its noise.
        self._lifetime_steps = self._steps_since_update = 0
        self._collector: VecEnvCollector | None = None
        # Of theta as the last update left it; None if that is not known.
        self._theta_checksum: int | None = 0
        # Of the theta whose update a callback's stop has put off.
        self._postponed_checksum: int | None = None
        self._log_interval: int | None = None
        self._experience = th.empty(0, dtype=th.uint8)
        if _init_setup_model:
            if self.env is None:
                raise ValueError("`env` is None: pass an environment or its id")
            self._setup_model()

    @classmethod
    def from_model(cls, model: BaseAlgorithm, env: Any = None, vec_normalize: Any = None, **kwargs: Any) -> Self:
        """
        A new model whose deterministic actions are those of a trained one.

        :param model: A PPO, A2C, SAC, TD3, DDPG, DQN or ARS model, or one of ours. It is not changed.
        :param env: By default, that model's.
        :param vec_normalize: The model's ``VecNormalize`` or its file, if the model was loaded without it. The new
            policy takes over its statistics and reads raw observations, unless ``env`` applies them.
        :param kwargs: Arguments of this class.
        """
        return model_from(cls, model, env, vec_normalize, kwargs)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return BaseAlgorithm._wrap_env(GymVectorEnv(env) if is_vector_env(env) else env, verbose, monitor_wrapper)

    # What a subclass supplies.

    @abstractmethod
    def _setup_algorithm(self) -> None:
        """Build what is needed beside the policy. There may be no environment."""

    @abstractmethod
    def _begin_collecting(self, first_obs: np.ndarray) -> None:
        """A new collector starts from these flat observations: forget unfinished episodes."""

    @abstractmethod
    def next_policy(self) -> tuple[ThetaBatch, float]:
        """The next policy to run, and for how many steps; infinity means until its episode ends."""

    @abstractmethod
    def store(self, segment: Segment) -> None: ...

    @abstractmethod
    def update_is_due(self) -> bool: ...

    @abstractmethod
    def train(self) -> None: ...

    def _check_arguments(self) -> None:
        check_number("gamma", self.gamma, 0, 1)

    @property
    def exploration(self) -> ActionNoise:
        return ActionNoise()

    def _notice_weights(self) -> None:
        """The user has written to theta."""
        self.policy.anchor()

    def _close_call(self) -> None:
        """A call of ``learn`` has spent its budget."""

    def _check_memory(self) -> None:
        """Refuse settings under which training would not fit in memory."""

    def record_step(self, obs: Any, dones: np.ndarray) -> bool:
        """Take note of a vector step, and say whether collecting must pause after it."""
        self._last_obs, self._last_episode_starts = obs, dones
        return False

    def _collect(self, callback: BaseCallback) -> bool:
        """One rollout. False means that a callback asked to stop."""
        return self._active_collector().collect(callback, self._total_timesteps)

    def _active_collector(self) -> Collector:
        assert self._collector is not None
        return self._collector

    # Set-up.

    def _setup_model(self) -> None:
        self._resolve_defaults()
        check_count("seed", self.seed, 0, optional=True)
        for name in self.schedules:
            self._scheduled(name, 1.0)
        self._check_arguments()
        if isinstance(self.learning_rate, np.number):
            self.learning_rate = float(self.learning_rate)
        self.set_random_seed(self.seed)
        self.policy = self._make_policy()
        if self._device_is_auto and self.policy.network.extractor is None:
            # Dense policies of any usual size finish on the CPU before a GPU has launched its kernels.
            self.device = th.device("cpu")
        self.policy.to(self.device)
        self._setup_algorithm()
        self._set_learning_rates()
        if self.env is not None:
            self._check_memory()

    @property
    def lr_schedule(self) -> Schedule:
        """``learning_rate`` as a function of the remaining progress. Assigning to either changes both."""
        return FloatSchedule(self.learning_rate)

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        self.learning_rate = schedule

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As SB3's. With ``force_reset=False``, episodes that are running in this very environment go on."""
        previous = self.env
        super().set_env(env, force_reset)
        if self._collector is not None and (force_reset or self.env is not previous):
            # If a callback has called this, the collector stops after the present step.
            self._collector.watch.disturbed, self._collector = True, None

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed what SB3 seeds, and the model's own generator, from which all its training noise comes."""
        if seed is None and hasattr(self, "rng"):
            return
        seed = None if seed is None else int(seed)
        super().set_random_seed(seed)
        entropy = int(np.random.randint(2**31)) if seed is None else seed
        fresh = np.random.default_rng([entropy, self._lifetime_steps, self._n_updates])
        # In place, because the collector and the critics hold the same generator.
        self.rng: np.random.Generator = getattr(self, "rng", fresh)
        self.rng.bit_generator.state = fresh.bit_generator.state
        if seed is not None and self._lifetime_steps and self.env is not None:
            self.env.seed(int(self.rng.integers(2**31)))

    def _scheduled(self, name: str, progress_remaining: float | None = None) -> float:
        """The present value of an argument that may be a schedule."""
        if progress_remaining is None:
            progress_remaining = self._progress_remaining()
        value = getattr(self, name)
        value = value(progress_remaining) if callable(value) else value
        check_number(name, value)
        return float(value)

    def _progress_remaining(self) -> float:
        return max(1 - self.num_timesteps / self._total_timesteps, 0.0) if self._total_timesteps else 1.0

    # Learning.

    def learn(
        self,
        total_timesteps: int = 100_000,
        callback: MaybeCallback = None,
        log_interval: int | None = 10,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        Train for ``total_timesteps`` environment steps, to within one vector step.

        Episodes that the previous call left running go on, unless the environment has been reset or seeded since.

        :param log_interval: Episodes between log dumps; None for no dumps.
        """
        check_number("total_timesteps", total_timesteps)
        check_count("log_interval", log_interval, optional=True)
        if self.env is None:
            raise ValueError("The model has no environment: pass one to `load`, or call `set_env`")
        self._check_memory()
        env, tb_log_name = self.env, tb_log_name or type(self).__name__
        total_timesteps, callback = self._setup_learn(
            int(total_timesteps), callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self._log_interval, self._current_progress_remaining = log_interval, self._progress_remaining()
        self._last_dump, n_updates_before = self.num_timesteps, self._n_updates
        try:
            if self._collector is None:
                self._start_collector()
            callback.on_training_start(CallbackLocals(locals()), globals())
            going_on, postponed, self._postponed_checksum = True, self._postponed_checksum, None
            if postponed == self._checksum() and self.update_is_due():
                self._update(self.train)
            while going_on and self.num_timesteps < total_timesteps:
                callback.on_rollout_start()
                going_on = self._rollout(callback)
                callback.on_rollout_end()
                if going_on and self.update_is_due():
                    self._update(self.train)
                elif self.update_is_due():
                    # A stop must leave the policy as the callback saw it.
                    self._postponed_checksum = self._checksum()
            if going_on:
                self._close_call()
        except BaseException:
            if self._collector is not None:
                self._active_collector().abandon()
                self._collector.abandon()
            self._collector = self._last_obs = None
            raise
        if log_interval is not None and self.num_timesteps > self._last_dump:
            self.dump_logs()
        callback.on_training_end()
        patience = _NEXT_UPDATE_WITHIN if self._n_updates else _FIRST_UPDATE_WITHIN
        if self._n_updates == n_updates_before and self._steps_since_update >= patience:
            warnings.warn(f"`learn` made no update. {self.remedy_for_no_update}", stacklevel=2)
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        """As SB3's, except that restarting the counters does not by itself reset the environments."""
        assert self.env is not None
        if self._theta_checksum not in (None, self._checksum()):
            self._notice_weights()
        restarts = reset_num_timesteps and (self._collector is None or self._collector.watch.awaits_reset(self.env))
        if restarts or self._last_obs is None or not self._can_resume():
            self._collector = self._last_obs = None
        if reset_num_timesteps:
            self.num_timesteps, self._episode_num, self.ep_info_buffer = 0, 0, None
        is_custom = self._custom_logger
        if not is_custom:
            self.set_logger(configure_logger(self.verbose, self.tensorboard_log, tb_log_name, reset_num_timesteps))
        try:
            return super()._setup_learn(total_timesteps, callback, False, tb_log_name, progress_bar)
        finally:
            self._custom_logger = is_custom

    def _checksum(self) -> int:
        """Tells whether the user has written to theta, which can be done in many ways."""
        return zlib.crc32(to_numpy(self.policy.theta).data)

    def _can_resume(self) -> bool:
        """Whether the environments are where ``_last_obs`` says."""
        assert self.env is not None
        if self._collector is not None and not self._collector.watch.covers(self.env):
            return False
        return np.shape(self._last_episode_starts) == (self.n_envs,) and not needs_reset(self.env)  # type: ignore[arg-type]

    def _start_collector(self) -> None:
        assert self.env is not None and self._last_episode_starts is not None
        self._collector = VecEnvCollector(self, self.env, self._last_obs, self._last_episode_starts)
        self._begin_collecting(self._collector.flat_obs[0])

    def _rollout(self, callback: BaseCallback) -> bool:
        assert self.env is not None
        if self._collector is None or self._collector.watch.disturbed:
            # A callback has used or replaced the environment, so the episodes that were running are gone.
            self._last_obs, self._last_episode_starts = self.env.reset(), np.ones(self.n_envs, bool)  # type: ignore[assignment]
            self._start_collector()
        before = self.num_timesteps
        going_on = self._collect(callback)
        self._lifetime_steps += self.num_timesteps - before
        self._steps_since_update += self.num_timesteps - before
        self._current_progress_remaining = self._progress_remaining()
        return going_on

    def _whole_or_undone(self, change: Callable[[], None]) -> None:
        """Make a change of the weights. If it raises, is interrupted or diverges, put everything back."""
        attributes, parameters = dict(vars(self)), clone_state(self.get_parameters())

        def undo() -> None:
            vars(self).update(attributes)
            self.set_parameters(parameters)

        try:
            with th.enable_grad(), np.errstate(over="ignore", invalid="ignore"):
                change()
            self._theta_checksum = self._checksum()
            groups = self.policy.optimizer.param_groups + getattr(self.critic_optimizer, "param_groups", [])
            weights = [weight.data.ravel() for group in groups for weight in group["params"]]
            # A norm overflows long before the weights do, which catches a divergence while they are still usable.
            if not math.isfinite(sum(float(weight @ weight) for weight in weights)):
                raise ValueError("The update diverged and was undone: lower the learning rates or the noise")
        except BaseException:
            complete(undo)
            raise

    def _set_learning_rates(self, progress_remaining: float | None = None) -> None:
        optimizers = {"learning_rate": self.policy.optimizer, "critic_learning_rate": self.critic_optimizer}
        for name, optimizer in optimizers.items():
            if optimizer is not None:
                update_learning_rate(optimizer, self._scheduled(name, progress_remaining))

    def _update(self, train: Callable[[], None], progress_remaining: float | None = None) -> None:
        """Make an update: set its learning rates, keep it whole, and count it."""
        self._set_learning_rates(progress_remaining)
        self._whole_or_undone(train)
        self._n_updates, self._steps_since_update = self._n_updates + 1, 0
        self._record({"learning_rate": self.policy.optimizer.param_groups[0]["lr"], "n_updates": self._n_updates})

    # Logs.

    def _record(self, values: dict[str, float]) -> None:
        # SB3 makes the logger in `learn`, and a model can be trained without it.
        if hasattr(self, "_logger"):
            for key, value in values.items():
                self.logger.record(f"train/{key}", value, exclude="tensorboard" if key == "n_updates" else None)

    def record_episode(self, info: dict[str, Any]) -> None:
        """Count and log an episode, from the info of its last step."""
        self._update_info_buffer([info], np.ones(1, bool))
        self._episode_num += 1
        if self._log_interval is not None and self._episode_num % self._log_interval == 0:
            self.dump_logs()

    def dump_logs(self) -> None:
        elapsed = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        record = self.logger.record
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / elapsed))
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)
        self._last_dump = self.num_timesteps

    # Checkpoints.

    def _excluded_save_params(self) -> list[str]:
        # Saved by a callback, `_last_obs` is a step behind the environment.
        stale = ["_last_obs"] if self._collector is not None and self._collector.open_step else []
        return [*super()._excluded_save_params(), *stale, "_collector", "rng", "_device_is_auto"]

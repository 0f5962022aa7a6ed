"""What all five algorithms share: set-up, the learning loop, logs and checkpoints."""

import inspect
import io
import math
import os
import time
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import safe_mean, update_learning_rate

from sb3_pbvf.checks import check_count, check_keys, check_number
from sb3_pbvf.common.collector import Collector, Segment
from sb3_pbvf.files import FORMAT_VERSION, check_format, replacing
from sb3_pbvf.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy, ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import Policies
from sb3_pbvf.policies.policies import ACTION_SPACES, policy_class_for

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="ThetaAlgorithm")

_BASE_ARGUMENTS = ("learning_rate", "stats_window_size", "tensorboard_log", "verbose", "device", "seed")
# The arguments that decide which networks a model has.
_SHAPING_ARGUMENTS = {"baseline", "critic_type", "critic_kwargs", "encoding", "n_probes", "local_behaviour"}


class ThetaAlgorithm(BaseAlgorithm):
    """
    An SB3 algorithm over a ``ThetaPolicy``.

    A subclass says which policy runs next (``_draw``), what to keep of its steps (``_store``), when an update is
    due (``_has_enough``) and what it is (``train``).

    :param arguments: The subclass's ``locals()``. Each becomes the attribute of its name, as SB3's ``load`` needs.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        policy.__name__: policy for policy in (LinearPolicy, MlpPolicy, CnnPolicy, MultiInputPolicy)
    }
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = ACTION_SPACES
    #: The arguments that may be functions of the remaining progress.
    schedules: ClassVar[tuple[str, ...]] = ("learning_rate",)
    policy: ThetaPolicy
    #: Of Gaussian noise added to the actions in training.
    action_std = 0.0

    def __init__(self, arguments: dict[str, Any]) -> None:
        arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        device, setup = arguments["device"], arguments.pop("_init_setup_model")
        check_count("stats_window_size", arguments["stats_window_size"])
        policy, policy_kwargs = arguments.pop("policy"), arguments.pop("policy_kwargs") or {}
        if not isinstance(policy_kwargs, dict):
            raise ValueError(f"`policy_kwargs` must be a dict, not {policy_kwargs!r}")
        super().__init__(
            MlpPolicy if policy == "auto" else policy,
            arguments.pop("env"),
            policy_kwargs=dict(policy_kwargs),
            support_multi_env=True,
            supported_action_spaces=self.action_spaces,
            **{name: arguments.pop(name) for name in _BASE_ARGUMENTS},
        )
        if policy == "auto" and self.env is not None:
            self.policy_class = policy_class_for(self.observation_space)
        self.__dict__.update(arguments)
        self._device_is_auto = device == "auto"
        self._format_version = FORMAT_VERSION
        self._algorithm = type(self).__name__
        # Counts on when SB3's counters restart, and so keeps a loaded model from replaying its noise.
        self._lifetime_steps = 0
        self._collector: Collector | None = None
        self._log_interval: int | None = None
        # Carries arrays through SB3's save and load, as the bytes of an .npz file.
        self._experience = th.empty(0, dtype=th.uint8)
        if setup:
            if self.env is None:
                raise ValueError("`env` is None: pass an environment or its id")
            self._setup_model()

    # What a subclass supplies.

    @abstractmethod
    def _check_arguments(self) -> None: ...

    @abstractmethod
    def _setup_algorithm(self) -> None:
        """Build what is needed beside the policy. There may be no environment."""

    @abstractmethod
    def _begin_collecting(self) -> None:
        """The environments were reset: forget unfinished episodes."""

    @abstractmethod
    def _draw(self) -> tuple[Policies, float]:
        """The next policy to run, and for how many steps; infinity means until its episode ends."""

    @abstractmethod
    def _store(self, segment: Segment) -> None: ...

    @abstractmethod
    def _has_enough(self) -> bool: ...

    @abstractmethod
    def train(self) -> None: ...

    @abstractmethod
    def _export_experience(self) -> dict[str, np.ndarray]:
        """The data, of bounded size, that a checkpoint needs for training to go on as if it had not stopped."""

    @abstractmethod
    def _restore_experience(self, arrays: dict[str, np.ndarray]) -> None: ...

    def _default_policy_kwargs(self) -> dict[str, Any]:
        return {}

    def _check_memory(self) -> None:
        """Refuse settings under which training would not fit in memory."""

    def _collect(self, callback: BaseCallback) -> bool:
        assert self._collector is not None
        return self._collector.collect(callback)

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.optimizer]

    # Set-up.

    def _setup_model(self) -> None:
        check_format(self._format_version, "checkpoint")
        if self._algorithm not in [cls.__name__ for cls in type(self).__mro__]:
            raise ValueError(f"This checkpoint holds a {self._algorithm} model: load it with {self._algorithm}.load")
        if not issubclass(self.policy_class, ThetaPolicy):
            raise ValueError(f"`policy` must be one of {list(self.policy_aliases)} or a subclass of ThetaPolicy")
        check_count("seed", self.seed, 0, optional=True)
        for name in self.schedules:
            self._scheduled(name, 1.0)
        self._check_arguments()
        if isinstance(self.learning_rate, np.number):
            self.learning_rate = float(self.learning_rate)
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        if self.policy_class.__init__ is ThetaPolicy.__init__:
            check_keys("policy_kwargs", self.policy_kwargs, list(inspect.signature(ThetaPolicy).parameters)[3:])
        policy_kwargs = {**self._default_policy_kwargs(), **self.policy_kwargs}
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **policy_kwargs)
        if self._device_is_auto and self.policy.network.extractor is None:
            # Dense policies of any usual size finish on the CPU before a GPU has launched its kernels.
            self.device = th.device("cpu")
        self.policy.to(self.device)
        self._setup_algorithm()
        if self.env is not None:
            self._check_memory()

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
        self: SelfAlgorithm,
        total_timesteps: int = 100_000,
        callback: MaybeCallback = None,
        log_interval: int | None = 10,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfAlgorithm:
        """
        Train for ``total_timesteps`` environment steps, to within one vector step.

        :param log_interval: Episodes between log dumps; None for no dumps.
        """
        check_number("total_timesteps", total_timesteps)
        check_count("log_interval", log_interval, optional=True)
        if self.env is None:
            raise ValueError("The model has no environment: pass one to `load`, or call `set_env`")
        self._check_memory()
        env, tb_log_name = self.env, tb_log_name or type(self).__name__
        if self._collector is None:
            self._last_obs = None
        resets = reset_num_timesteps or self._last_obs is None
        total_timesteps, callback = self._setup_learn(
            int(total_timesteps), callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self._log_interval, self._current_progress_remaining = log_interval, self._progress_remaining()
        self._last_dump = self.num_timesteps
        try:
            if resets:
                self._collector = Collector(self)
                self._begin_collecting()
            callback.on_training_start(locals(), globals())
            going_on = True
            while going_on and self.num_timesteps < total_timesteps:
                callback.on_rollout_start()
                before = self.num_timesteps
                going_on = self._collect(callback)
                self._lifetime_steps += self.num_timesteps - before
                self._current_progress_remaining = self._progress_remaining()
                callback.on_rollout_end()
                if going_on and self._has_enough():
                    with self._guarded():
                        self.train()
        except BaseException:
            # The environments may be in the middle of a step, so the next call starts afresh.
            self._collector = None
            raise
        if log_interval is not None and self.num_timesteps > self._last_dump:
            self.dump_logs()
        callback.on_training_end()
        if self._episode_num == 0 and self._n_updates == 0 and self.num_timesteps >= 10_000:
            warnings.warn("No episode ended, so nothing was learned: give the environment a TimeLimit", stacklevel=2)
        return self

    @contextmanager
    def _guarded(self, progress_remaining: float | None = None) -> Iterator[None]:
        """Around an update: set its learning rate, count it, and undo it if it diverges."""
        learning_rate = self._scheduled("learning_rate", progress_remaining)
        update_learning_rate(self.policy.optimizer, learning_rate)
        optimizers = self._optimizers()
        weights = [w.data for optimizer in optimizers for group in optimizer.param_groups for w in group["params"]]
        before = [weight.clone() for weight in weights]
        with th.enable_grad(), np.errstate(over="ignore", invalid="ignore"):
            yield
        # A norm overflows long before the weights do, which catches a divergence while they are still usable.
        if not math.isfinite(th.nn.utils.get_total_norm(weights)):
            for weight, saved in zip(weights, before, strict=True):
                weight.copy_(saved)
            for optimizer in optimizers:
                optimizer.state.clear()
            raise ValueError("The update diverged and was undone: lower the learning rates or the noise")
        self._n_updates += 1
        self._record({"learning_rate": learning_rate, "n_updates": self._n_updates})

    # Logs.

    def _record(self, values: dict[str, float]) -> None:
        # SB3 makes the logger in `learn`, and a model can be trained without it.
        if hasattr(self, "_logger"):
            for key, value in values.items():
                self.logger.record(f"train/{key}", value, exclude="tensorboard" if key == "n_updates" else None)

    def _count_episode(self, info: dict[str, Any]) -> None:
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
        # Running episodes are not saved, so a loaded model always resets its environments.
        running = ["_collector", "_last_obs", "_last_original_obs", "_last_episode_starts"]
        return [*super()._excluded_save_params(), *running, "rng", "lr_schedule", "_device_is_auto"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], ["_experience"]

    def save(
        self,
        path: str | os.PathLike | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Save as SB3 does, except that an interrupted save leaves the previous file whole."""
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **self._export_experience())
        self._experience = th.frombuffer(packed.getbuffer(), dtype=th.uint8)
        with replacing(path, ".zip") as file:
            super().save(file, exclude, include)
        self._experience = th.empty(0, dtype=th.uint8)

    @classmethod
    def load(  # type: ignore[override]
        cls: type[SelfAlgorithm],
        path: Any,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfAlgorithm:
        """Load as SB3 does. Further keywords replace the saved arguments, and misspelt ones are refused."""
        parameters = inspect.signature(cls).parameters.values()
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            check_keys(f"{cls.__name__}.load", kwargs, [parameter.name for parameter in parameters])
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        try:
            model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        except (RuntimeError, AttributeError, ValueError) as error:
            if shaping := sorted(kwargs.keys() & _SHAPING_ARGUMENTS):
                raise ValueError(f"{error}\nNote that {shaping} must fit the networks in the checkpoint") from error
            raise
        model._restore_experience(dict(np.load(io.BytesIO(to_numpy(model._experience).tobytes()))))
        model._experience = th.empty(0, dtype=th.uint8)
        return model

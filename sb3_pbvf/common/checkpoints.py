"""Saving, loading and copying a model, so that none of it depends on today's defaults."""

import inspect
import io
import os
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnvWrapper, unwrap_vec_normalize

from sb3_pbvf.checks import check_keys
from sb3_pbvf.common.arguments import argument_names
from sb3_pbvf.common.bytecode import replacements
from sb3_pbvf.common.migrations import migrate, migrate_arrays
from sb3_pbvf.files import FORMAT_VERSION, check_format, replacing
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy

# The arguments that decide which networks a model has.
_SHAPING_ARGUMENTS = {
    "baseline",
    "critic_type",
    "critic_class",
    "critic_kwargs",
    "encoding",
    "n_probes",
    "local_behaviour",
}


class Checkpointed(BaseAlgorithm):
    """An SB3 algorithm whose checkpoints carry a format version, every setting, and its recent experience."""

    #: What the arguments that a user leaves open stand for. Each model has its own copy, which is saved with it and
    #: also holds all the policy's defaults.
    defaults: dict[str, Any] = {"policy_kwargs": {}}  # noqa: RUF012
    #: Beside the policy: the modules and optimizers whose state is saved, unless they are None; and what is made anew.
    saved_parts: ClassVar[tuple[str, ...]] = ()
    rebuilt_parts: ClassVar[tuple[str, ...]] = ()
    policy: ThetaPolicy
    _format_version: int
    _algorithm: str
    #: Carries arrays through SB3's save and load, as the bytes of an .npz file.
    _experience: th.Tensor

    @abstractmethod
    def _export_experience(self) -> dict[str, np.ndarray]:
        """The data, of bounded size, that a checkpoint needs for training to go on as if it had not stopped."""

    @abstractmethod
    def _restore_experience(self, arrays: dict[str, np.ndarray]) -> None: ...

    @abstractmethod
    def _check_arguments(self) -> None:
        """Refuse arguments that make no sense. It runs on ``load`` too."""

    def _resolve_defaults(self) -> None:
        """Take today's defaults for a new model, and keep those of a loaded one."""
        check_format(self._format_version, "checkpoint")
        if self._algorithm not in [cls.__name__ for cls in type(self).__mro__]:
            raise ValueError(f"This checkpoint holds a {self._algorithm} model: load it with {self._algorithm}.load")
        if not issubclass(self.policy_class, ThetaPolicy):
            raise ValueError(f"`policy` must be one of {list(self.policy_aliases)} or a subclass of ThetaPolicy")
        migrate(self, self._format_version)
        self._format_version = FORMAT_VERSION
        if "defaults" not in vars(self):
            policy_kwargs = self.policy_class.default_kwargs() | self.defaults["policy_kwargs"]
            self.defaults = self.defaults | {"policy_kwargs": policy_kwargs}

    def _make_policy(self) -> ThetaPolicy:
        assert issubclass(self.policy_class, ThetaPolicy)
        todays, own, given = self.policy_class.default_kwargs(), self.defaults["policy_kwargs"], self.policy_kwargs
        if self.policy_class.__init__ is ThetaPolicy.__init__:
            check_keys("policy_kwargs", given, todays)
        # Only what differs is passed, since a user's subclass need not take every argument.
        kwargs = {name: value for name, value in own.items() if value != todays[name]} | given
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **kwargs)
        # What such a subclass sets by itself is no default of ours.
        used = {name: value for name, value in own.items() if name in given or getattr(policy, name) == value}
        self.defaults = self.defaults | {"policy_kwargs": used}
        return policy

    def _critic_kwargs(self, defaults: dict[str, Any], given: dict[str, Any] | None, cls: type) -> dict[str, Any]:
        """The defaults, then the critic's part of SB3's ``net_arch`` dict, then ``critic_kwargs``."""
        own = [
            name
            for name in argument_names(cls)
            if name not in ("policy", "encoding", "action_size", "alive_bonus_offset")
        ]
        check_keys("critic_kwargs", given or {}, dict.fromkeys([*defaults, *own]))
        net_arch, kwargs = self.policy_kwargs.get("net_arch"), dict(defaults)
        if isinstance(net_arch, dict) and "net_arch" in defaults:
            kwargs["net_arch"] = net_arch.get("qf", net_arch.get("vf", defaults["net_arch"]))
        return kwargs | (given or {})

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            *self.rebuilt_parts,
            "_last_original_obs",
            "experience",
            "critic_optimizer",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        parts = [name for name in self.saved_parts if recursive_getattr(self, name, None) is not None]
        return ["policy", "policy.optimizer", *parts], ["_experience"]

    def save(
        self,
        path: str | os.PathLike | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Save as SB3 does, except that an interrupted save leaves the previous file whole."""
        packed = io.BytesIO()
        np.savez(packed, **self._export_experience())  # type: ignore[arg-type]
        try:
            self._experience = th.frombuffer(packed.getbuffer(), dtype=th.uint8)
            with replacing(path, ".zip") as file:
                super().save(file, exclude, include)
        finally:
            self._experience = th.empty(0, dtype=th.uint8)

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: Any,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load as SB3 does. Further keywords replace the saved arguments, and misspelt ones are refused."""
        check_keys(f"{cls.__name__}.load", kwargs, argument_names(cls))
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        custom_objects = dict(custom_objects or {})
        custom_objects |= replacements(path, custom_objects | kwargs)
        # Set last, because the saved returns and values must be read under the discount that they were made with.
        gamma = kwargs.pop("gamma", custom_objects.pop("gamma", None))
        try:
            model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        except (RuntimeError, AttributeError, ValueError) as error:
            if shaping := sorted(kwargs.keys() & _SHAPING_ARGUMENTS):
                raise ValueError(f"{error}\nNote that {shaping} must fit the networks in the checkpoint") from error
            raise
        model._restore_experience(migrate_arrays(np.load(io.BytesIO(to_numpy(model._experience).tobytes()))))
        model._experience = th.empty(0, dtype=th.uint8)
        if gamma is not None:
            model.gamma = gamma  # type: ignore[attr-defined]
            model._check_arguments()
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """For ``copy.deepcopy`` and ``pickle``: everything but the logger, whose files stay with the original."""
        state = {name: value for name, value in vars(self).items() if name != "_logger"} | {"_custom_logger": False}
        # SB3's wrappers cannot be copied as they are: VecNormalize leaves out its environment, and the others fail.
        env, wrappers = self.env, []
        while isinstance(env, VecEnvWrapper):
            wrappers.append((type(env), {k: v for k, v in vars(env).items() if k not in ("venv", "class_attributes")}))
            env = env.venv
        return object.__new__, (type(self),), state | {"env": (env, wrappers), "_vec_normalize_env": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        env, wrappers = state["env"]
        for cls, attributes in reversed(wrappers):
            wrapper = cls.__new__(cls)
            vars(wrapper).update(attributes, venv=env, class_attributes=dict(inspect.getmembers(cls)))
            env = wrapper
        vars(self).update(state, env=env, _vec_normalize_env=unwrap_vec_normalize(env))

"""What the four algorithms with a parameter-based critic offer beyond ``learn``."""

import inspect
import io
import os
import zipfile
from abc import abstractmethod
from typing import Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.save_util import open_path

from sb3_pbvf.checks import check_count
from sb3_pbvf.common.base import ThetaAlgorithm
from sb3_pbvf.common.checkpoints import arrays_of
from sb3_pbvf.critics.candidates import Candidates, candidates_of
from sb3_pbvf.files import FORMAT_VERSION, check_format, replacing
from sb3_pbvf.interrupts import complete
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import Policies

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="ParameterBasedAlgorithm")


def read_arrays(path: Any) -> dict[str, np.ndarray]:
    """The content of a saved buffer or of a user's .npz file."""
    if not isinstance(path, (str, os.PathLike, io.BufferedIOBase)):
        raise ValueError(f"Expected the path of a saved buffer, not a {type(path).__name__}")
    file = open_path(os.fspath(path) if isinstance(path, os.PathLike) else path, "r", suffix="pkl")
    try:
        with np.lib.npyio.NpzFile(file, own_fid=file is not path) as archive:
            arrays = arrays_of(archive)
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a buffer saved by sb3_pbvf, or it is damaged: {error}") from error
    check_format(int(arrays.pop("format_version", FORMAT_VERSION)), "buffer")
    return arrays


class ParameterBasedAlgorithm(ThetaAlgorithm):
    """An algorithm whose critic reads policies."""

    gamma: float
    #: The discount that the critic and its data were made with, which ``gamma`` may have left.
    _critic_gamma: float | None = None

    @abstractmethod
    def _estimate(self, candidates: list[Candidates], obs: Any, action: Any) -> tuple[th.Tensor, th.Tensor | None]:
        """Values, and their uncertainties if the critic has any."""

    @abstractmethod
    def _teach(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        """Move a fresh policy up the critic."""

    @abstractmethod
    def _export_buffer(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def _check_buffer(self, arrays: dict[str, np.ndarray]) -> None:
        """Refuse arrays that ``_restore_experience`` could not use."""

    @abstractmethod
    def stored_policies(self) -> list[Policies]:
        """The policies that ran and are still kept, oldest first."""

    def estimate_value(self, policies: Any, obs: Any = None, action: Any = None, return_std: bool = False) -> Any:
        """
        What the critic expects of policies that need never have run: their return, discounted by ``gamma``.

        :param policies: Thetas (policies, parameters), which read observations as ``self.policy`` does; or a model,
            a policy, or a list of these. With probing states they may have any architecture, or come from SB3.
        :param obs: For PSVF and the PAVFs, the observation or batch to start from; by default, episodes' starts.
        :param action: For the PAVFs, the first action at each observation; by default, the policy's own.
        :param return_std: Also return the Gaussian process's uncertainty.
        :return: (policies,), or (policies, observations) for a batch of observations.
        """
        values, stds = self._estimate(candidates_of(policies, self.policy), obs, action)
        if not return_std:
            return to_numpy(values)
        if stds is None:
            raise ValueError("`return_std` needs a Gaussian-process critic: PSSVF's default")
        return to_numpy(values), to_numpy(stds)

    def zero_shot(
        self: SelfAlgorithm, policy_kwargs: dict[str, Any] | None = None, seed: int = 0, n_steps: int | None = None
    ) -> SelfAlgorithm:
        """
        A new model whose freshly initialised policy was trained through this model's frozen critic alone.

        Of this model's policy it takes only the observation statistics.

        :param policy_kwargs: Replace this model's; ``{"net_arch": []}`` gives a linear student.
        :param n_steps: Ascent steps.
        """
        check_count("n_steps", n_steps, optional=True)
        own: dict[str, Any] = {"policy": self.policy_class, "env": None, "seed": seed, "device": self.device}
        own |= {"policy_kwargs": {**self.policy_kwargs, **(policy_kwargs or {})}, "_init_setup_model": False}
        names = inspect.signature(type(self)).parameters
        student = type(self)(**{**{name: getattr(self, name) for name in names if hasattr(self, name)}, **own})
        student.observation_space, student.action_space = self.observation_space, self.action_space
        student.n_envs, student._stats_window_size = self.n_envs, self._stats_window_size
        student.defaults = self.defaults
        student._setup_model()
        if not student.policy.acts_like(self.policy):
            raise ValueError("The student must keep the teacher's action distribution, squashing and normalisation")
        student.policy.normalizer.load_state_dict(self.policy.normalizer.state_dict())
        with th.enable_grad():
            self._teach(student.policy, n_steps, student.rng)
        if self.env is not None:
            student.set_env(self.env)
        return student

    def save_replay_buffer(self, path: Any) -> None:
        """Save the stored experience as a NumPy archive; ``.pkl`` is added to a path without a suffix, as in SB3."""
        with replacing(path, ".pkl") as file:
            np.savez(file, format_version=FORMAT_VERSION, **self._export_buffer())  # type: ignore[arg-type]

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Replace the stored experience. ``truncate_last_traj`` is SB3's: a running episode is always cut."""
        arrays = read_arrays(path)
        if arrays:
            self._check_buffer(arrays)
        complete(lambda: self._restore_experience(arrays))

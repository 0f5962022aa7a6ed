"""What the four algorithms with a parameter-based critic share, and offer beyond ``learn``."""

import io
import os
import pickle
import zipfile
from abc import abstractmethod
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch as th
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import Schedule

from sb3_pbvf.checks import check_count, check_flag, check_subclass
from sb3_pbvf.common.arguments import argument_names
from sb3_pbvf.common.base import ThetaAlgorithm
from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.common.migrations import migrate_arrays
from sb3_pbvf.critics.base import Critic
from sb3_pbvf.critics.candidates import Candidates, candidates_of
from sb3_pbvf.critics.encodings import Encoding, make_encoding
from sb3_pbvf.files import FORMAT_VERSION, check_format, replacing
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch


class Experience(Protocol):
    """What a critic learns from: PSSVF's episodes, or a replay buffer."""

    def export(self, for_checkpoint: bool = False) -> dict[str, np.ndarray]:
        """The content as arrays; for a checkpoint, of bounded size."""

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Replace the content. Arrays that cannot be used are refused, and then nothing changes."""

    def stored_policies(self) -> list[ThetaBatch]: ...

    def stored_obs(self) -> np.ndarray: ...


def read_arrays(path: Any, allow_pickle: bool = False) -> Any:
    """
    The content of a saved buffer or of a user's .npz file.

    :param allow_pickle: Also open a pickle, which SB3 saves under the same suffix.
    """
    if not isinstance(path, (str, os.PathLike, io.BufferedIOBase)):
        raise ValueError(f"Expected the path of a saved buffer, not a {type(path).__name__}")
    file = open_path(os.fspath(path) if isinstance(path, os.PathLike) else path, "r", suffix="pkl")
    try:
        archive = np.load(file, allow_pickle=True) if allow_pickle else np.lib.npyio.NpzFile(file)
        if not isinstance(archive, np.lib.npyio.NpzFile):
            return archive
        # An archive holds only plain arrays, so reading one never runs code.
        archive.allow_pickle = False
        arrays = migrate_arrays(archive)
    except (zipfile.BadZipFile, pickle.UnpicklingError, ValueError, EOFError) as error:
        kind = "a saved buffer" if allow_pickle else "a buffer saved by sb3_pbvf"
        raise ValueError(f"{path} is not {kind}, or it is damaged: {error}") from error
    finally:
        if file is not path:
            file.close()
    check_format(int(arrays.pop("format_version", FORMAT_VERSION)), "buffer")
    return arrays


def with_overrides(preset: dict[str, Any], overrides: dict[str, Any], policy: Any) -> dict[str, Any]:
    """A preset's arguments with the user's on top; dicts of arguments are merged key by key."""
    # The preset's `critic_kwargs` are for its own kind of critic.
    if overrides.get("critic_class") or overrides.get("critic_type") == "gp":
        preset = preset | {"critic_kwargs": {}}
    if isinstance(policy, th.nn.Module):
        preset = preset | {"policy_kwargs": {}}
    merged = preset | overrides
    for name in "policy_kwargs", "critic_kwargs":
        if isinstance(own := overrides.get(name) or {}, dict):
            merged[name] = preset[name] | own
    return merged


class ParameterBasedAlgorithm(ThetaAlgorithm):
    """
    An algorithm whose critic reads policies.

    :param delta_std: Size of the perturbations that explore. May be a schedule.
    :param scale_noise: Read ``delta_std`` as the change of the policy's outputs, and not of each parameter.
    :param encoding: How the critic sees a policy: its ``"flat"`` parameters, its actions in ``"probing"`` states, or
        through a subclass of ``Encoding``.
    :param n_probes: Number of probing states.
    :param critic_kwargs: For the critic's constructor.
    """

    schedules: ClassVar[tuple[str, ...]] = ("learning_rate", "critic_learning_rate", "delta_std")
    critic: Critic
    experience: Experience
    #: The discount that the critic and its data were made with, which ``gamma`` may have left.
    _critic_gamma: float | None = None

    def __init__(
        self, *args: Any, delta_std: float | Schedule | str, scale_noise: bool, encoding: str | type[Encoding] | None,
        n_probes: int, buffer_size: int | None, gradient_steps: int | None, batch_size: int,
        critic_class: type[Critic] | None, critic_kwargs: dict[str, Any] | None, **kwargs: Any,
    ) -> None:  # fmt: skip
        self.delta_std, self.scale_noise, self.encoding, self.n_probes = delta_std, scale_noise, encoding, n_probes
        self.buffer_size, self.gradient_steps, self.batch_size = buffer_size, gradient_steps, batch_size
        self.critic_class, self.critic_kwargs = critic_class, critic_kwargs
        super().__init__(*args, **kwargs)

    @abstractmethod
    def _estimate(
        self, candidates: list[Candidates], obs: Any, action: Any, with_std: bool
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """Values, and their uncertainties if they are wanted and the critic has any."""

    @abstractmethod
    def _ascend_critic(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        """Move a fresh policy up the frozen critic."""

    @abstractmethod
    def _follow_gamma(self) -> None:
        """Bring the critic and its data to the present ``gamma``, if that has changed."""

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("scale_noise", self.scale_noise)
        check_count("n_probes", self.n_probes)
        check_count("batch_size", self.batch_size)

    def _setup_critic(self, base: type, own: type, defaults: dict[str, Any], encoding: Any, *args: Any) -> None:
        """Make the noise, and ``critic_class`` or else the algorithm's ``own`` critic, whose ``defaults`` these are."""
        critic_class = self.critic_class or own
        check_subclass("critic_class", critic_class, base)
        kwargs = self._critic_kwargs(
            defaults if issubclass(critic_class, own) else {}, self.critic_kwargs, critic_class
        )
        self._perturber = Perturber(self.policy, self.scale_noise, self.rng)
        encoding = make_encoding(encoding, self.policy, self.n_probes)
        self.critic = critic_class(self.policy, encoding, *args, **kwargs).to(self.device)
        self.critic_optimizer = self.critic.optimizer

    def _candidates(self, policies: Any) -> list[Candidates]:
        return candidates_of(policies, self.policy, self.get_vec_normalize_env())

    def stored_policies(self) -> list[ThetaBatch]:
        """The policies that ran and are still kept, oldest first."""
        return self.experience.stored_policies()

    def estimate_value(self, policies: Any, obs: Any = None, action: Any = None, return_std: bool = False) -> Any:
        """
        Predict the returns of policies, discounted by ``gamma``, without running them.

        :param policies: A model, a policy, an array with one parameter vector per row, or a list of these. Parameter
            vectors are for the architecture and observation statistics of ``self.policy``. Models and policies may
            have any architecture, or come from SB3, unless the critic's encoding is ``"flat"``.
        :param obs: For PSVF and the PAVFs, the observation or batch to start from; by default, episodes' starts.
        :param action: For the PAVFs, the first action at each observation; by default, the policy's own.
        :param return_std: Also return each estimate's likely error. Neural critics have none.
        :return: One value per policy. For a batch of observations, an array of the shape (policies, observations).
        """
        values, stds = self._estimate(self._candidates(policies), obs, action, return_std)
        if not return_std:
            return to_numpy(values)
        if stds is None:
            raise ValueError("`return_std` needs the algorithm's default critic: a neural one has no uncertainty")
        return to_numpy(values), to_numpy(stds)

    def zero_shot(self, policy_kwargs: dict[str, Any] | None = None, seed: int = 0, n_steps: int | None = None) -> Self:
        """
        A new model whose freshly initialised policy was trained through this model's frozen critic alone.

        This student has this model's settings and observation statistics, but none of its weights.

        :param policy_kwargs: These override this model's. ``{"net_arch": []}`` gives a linear student.
        :param seed: The seed for the student's first weights, and for its training.
        :param n_steps: The number of gradient steps on the student.
        """
        check_count("n_steps", n_steps, optional=True)
        # As SB3's `load` builds a model: bare, and then with the settings as attributes.
        cls: Any = type(self)
        student = cls(policy=self.policy_class, env=None, device=self.device, _init_setup_model=False)
        settings = {*argument_names(cls), "defaults", "observation_space", "action_space", "n_envs"}
        vars(student).update({name: vars(self)[name] for name in settings - {"policy", "env"} if name in vars(self)})
        student.seed, student.policy_kwargs = seed, self.policy_kwargs | (policy_kwargs or {})
        student._stats_window_size = self._stats_window_size
        student._setup_model()
        if not student.policy.acts_like(self.policy):
            raise ValueError("The student must keep the teacher's action distribution, squashing and normalisation")
        student.policy.normalizer.load_state_dict(self.policy.normalizer.state_dict())
        with th.enable_grad():
            self._ascend_critic(student.policy, n_steps, student.rng)
        if self.env is not None:
            student.set_env(self.env)
        return student

    def save_replay_buffer(self, path: Any) -> None:
        """Save the stored experience as a NumPy archive; ``.pkl`` is added to a path without a suffix, as in SB3."""
        self._follow_gamma()
        with replacing(path, ".pkl") as file:
            np.savez(file, format_version=FORMAT_VERSION, **self.experience.export())  # type: ignore[arg-type]

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Replace the stored experience. ``truncate_last_traj`` is SB3's: a running episode is always cut."""
        self._follow_gamma()
        self._restore_experience(read_arrays(path))

    def _export_experience(self) -> dict[str, np.ndarray]:
        return self.experience.export(for_checkpoint=True)

    def _restore_experience(self, arrays: dict[str, np.ndarray]) -> None:
        self.experience.restore(arrays)
        if arrays and not self.policy.normalizer.count:
            self.policy.observe(self.experience.stored_obs())

"""Gymnasium's VectorEnv as a VecEnv, with no loop over the environments."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices


def _copy(obs: Any) -> Any:
    """A simulator may write its next observations into the same array."""
    return {key: np.array(own) for key, own in obs.items()} if isinstance(obs, dict) else np.array(obs)


def _row(obs: Any, index: int) -> Any:
    return {key: own[index] for key, own in obs.items()} if isinstance(obs, dict) else obs[index]


def _info_of(infos: dict[str, Any], index: int, n_envs: int) -> dict[str, Any]:
    """Gymnasium holds an array for each key, and under ``_key`` the environments that have it."""
    info = {}
    for key, own in infos.items():
        is_mask = str(key).startswith("_") and key[1:] in infos
        if is_mask or (f"_{key}" in infos and not infos[f"_{key}"][index]):
            continue
        if isinstance(own, dict):
            info[key] = _info_of(own, index, n_envs)
        else:
            info[key] = own[index] if getattr(own, "shape", ())[:1] == (n_envs,) else own
    return info


class Infos(Sequence):
    """SB3's list of infos, each made when it is first read."""

    def __init__(self, infos: dict[str, Any], n_envs: int, endings: dict[int, dict[str, Any]]) -> None:
        self.infos, self.n_envs, self.endings = infos, n_envs, endings
        self.made: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return self.n_envs

    def __getitem__(self, index: Any) -> Any:
        index = range(self.n_envs)[index]
        if isinstance(index, range):
            return [self[own] for own in index]
        if index not in self.made:
            info, ending = _info_of(self.infos, index, self.n_envs), self.endings.get(index, {})
            info = info.pop("final_info", info)
            # The environment's own record of an episode comes first, as it may hold rewards from before a wrapper.
            self.made[index] = {"TimeLimit.truncated": False} | ending | info
        return self.made[index]


class GymVectorEnv(VecEnv):
    """
    It keeps episode statistics as ``Monitor`` does.

    An environment that resets in the *next* step gives its final observation at an episode's end, and ignores the next
    action. ``resetting`` holds the indices of those that are about to do so.
    """

    def __init__(self, env: Any) -> None:
        self.vector_env, self.innermost, self.start_time = env, getattr(env, "unwrapped", env), time.time()
        mode = getattr(env, "metadata", {}).get("autoreset_mode", "NextStep")
        # Gymnasium's own classes know better than the metadata, which they share with all environments of a class.
        mode = getattr(self.innermost, "autoreset_mode", mode)
        self.mode: str = getattr(mode, "value", mode)
        self.returns, self.starts, self.clock = np.zeros(env.num_envs), np.zeros(env.num_envs, int), 0
        self.resetting: list[int] = []
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        given = {"seed": self._seeds[0], "options": self._options[0] or None}
        obs, _ = self.vector_env.reset(**{name: value for name, value in given.items() if value is not None})
        self._reset_seeds()
        self._reset_options()
        self.returns[:], self.starts[:], self.resetting = 0, self.clock, []
        return _copy(obs)

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        obs, rewards, terminated, truncated, infos = self.vector_env.step(self.actions)
        obs, rewards, dones = _copy(obs), np.array(rewards, float), np.logical_or(terminated, truncated)
        if self.resetting:
            rewards[self.resetting], dones[self.resetting] = 0, False
        self.returns += rewards
        self.clock += 1
        ended, endings, resets_later = dones.nonzero()[0].tolist(), {}, self.mode == "NextStep"
        for index in ended:
            episode = {"r": float(self.returns[index]), "l": int(self.clock - self.starts[index])}
            final_obs = _copy(infos["final_obs"][index]) if self.mode == "SameStep" else _row(obs, index)
            endings[index] = {
                "episode": episode | {"t": time.time() - self.start_time},
                "TimeLimit.truncated": not terminated[index],
                "terminal_observation": final_obs,
            }
            self.returns[index], self.starts[index] = 0, self.clock + resets_later
        self.resetting = ended if resets_later else []
        if ended and self.mode == "Disabled":
            obs = _copy(self.vector_env.reset(options={"reset_mask": dones.copy()})[0])
        return obs, rewards, dones, Infos(infos, self.num_envs, endings)

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return list(self.vector_env.render())

    def _pick(self, values: Sequence[Any], indices: VecEnvIndices) -> list[Any]:
        return [values[index] for index in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        base = self.innermost
        if attr_name in ("render_mode", "metadata") or not hasattr(base, "get_attr"):
            value = getattr(base, attr_name, None) if attr_name == "render_mode" else getattr(base, attr_name)
            return self._pick([value] * self.num_envs, indices)
        return self._pick(base.get_attr(attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._require_all(indices)
        if hasattr(base := self.innermost, "set_attr"):
            return base.set_attr(attr_name, [value] * self.num_envs)
        return setattr(base, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._require_all(indices)
        if hasattr(base := self.innermost, "call"):
            return list(base.call(method_name, *args, **kwargs))
        return [getattr(base, method_name)(*args, **kwargs)] * self.num_envs

    def _require_all(self, indices: VecEnvIndices) -> None:
        if list(self._get_indices(indices)) != list(range(self.num_envs)):
            raise ValueError("A Gymnasium VectorEnv can change only all of its environments at once")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._pick([wrapper_class is Monitor] * self.num_envs, indices)


def is_vector_env(env: Any) -> bool:
    """Some simulators follow Gymnasium's interface without its base class."""
    return not isinstance(env, VecEnv) and hasattr(env, "num_envs") and hasattr(env, "single_action_space")

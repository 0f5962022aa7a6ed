"""Adds a user's data to a replay buffer."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pbvf.parameter_based import read_arrays
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.agents import named_statistics
from sb3_pbvf.policies.normalizer import TRUSTED_COUNT
from sb3_pbvf.td.buffer import ThetaReplayBuffer
from sb3_pbvf.td.logs import read_logs


def _as_seen(logs: dict[str, np.ndarray], policy: ThetaPolicy, wrapper: VecNormalize) -> dict[str, np.ndarray]:
    """Logs hold raw observations, as SB3's buffers do, and a policy under a VecNormalize reads standardised ones."""
    if wrapper.observation_space != policy.observation_space:
        raise ValueError("Logs cannot pass through a VecNormalize that lies beneath other wrappers of the observations")
    if wrapper.training and min(own.count for own in named_statistics(wrapper).values()) < TRUSTED_COUNT:
        raise ValueError(
            "The environment's VecNormalize has no statistics yet with which to read the logs. Give the model the "
            "environment without it: the policy standardises observations by itself"
        )
    layout = policy.layout
    # What follows a termination may be outside the space.
    logs["next_obs"] = np.where(logs["terminated"][:, None], logs["obs"], logs["next_obs"])
    seen = {name: layout.flatten(wrapper.normalize_obs(layout.unflatten(logs[name]))) for name in ("obs", "next_obs")}
    return logs | seen


def add_data(
    buffer: ThetaReplayBuffer, data: Any, policy: ThetaPolicy, wrapper: VecNormalize | None, needs_thetas: bool
) -> np.ndarray:
    """Add all of it, unless that would push anything out. Give its flat observations."""
    if isinstance(data, (str, os.PathLike, io.BufferedIOBase)):
        data = read_arrays(data, allow_pickle=True)
    if not (isinstance(data, Mapping) and "theta" in data):
        data = read_logs(data, policy)
        if needs_thetas:
            raise ValueError("A neural critic needs the theta of each transition: logs need the successor critic")
        if wrapper is not None and wrapper.norm_obs:
            data = _as_seen(data, policy, wrapper)
    buffer.check(data)
    if (needed := buffer.size() + len(data["rewards"])) > buffer.capacity:
        raise ValueError(f"The data does not fit in the buffer: raise `buffer_size` to {needed}")
    buffer.extend(data)
    return data["obs"]

"""Adds a user's data to a replay buffer."""

import io
import os
import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import open_path

from sb3_pbvf.parameter_based import read_arrays
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.buffer import ThetaReplayBuffer
from sb3_pbvf.td.logs import read_logs


def read_file(path: Any) -> Any:
    """A NumPy archive, as we save; or a pickle, as SB3 does under the same suffix."""
    file = open_path(os.fspath(path) if isinstance(path, os.PathLike) else path, "r", suffix="pkl")
    try:
        is_archive, _ = zipfile.is_zipfile(file), file.seek(0)
        return read_arrays(file) if is_archive else pickle.load(file)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{path} is not a saved buffer, or it is damaged: {error}") from error
    finally:
        if file is not path:
            file.close()


def add_data(buffer: ThetaReplayBuffer, data: Any, policy: ThetaPolicy, needs_thetas: bool) -> np.ndarray:
    """Add all of it, unless that would push anything out. Give its flat observations."""
    if isinstance(data, (str, os.PathLike, io.BufferedIOBase)):
        data = read_file(data)
    if not (isinstance(data, Mapping) and "theta" in data):
        data = read_logs(data, policy)
        if needs_thetas:
            raise ValueError("A neural critic needs the theta of each transition: logs need the successor critic")
    buffer.check(data)
    if (needed := buffer.size() + len(data["rewards"])) > buffer.capacity:
        raise ValueError(f"The data does not fit in the buffer: raise `buffer_size` to {needed}")
    buffer.extend(data)
    return data["obs"]

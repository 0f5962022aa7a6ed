"""What the studies share."""

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from benchmarks.tables import number
from benchmarks.trial import mean_return, use_one_thread


def _on_one_thread(function: Callable, *args: Any) -> Any:
    use_one_thread()
    return function(*args)


def per_seed(executor: Executor, function: Callable, cases: Iterable[tuple], seeds: range) -> dict[tuple, list[Any]]:
    """``function(*case, seed)`` for every case and seed."""
    futures = {case: [executor.submit(_on_one_thread, function, *case, seed) for seed in seeds] for case in cases}
    return {case: [future.result() for future in own] for case, own in tqdm(futures.items())}


def true_returns(model: Any, thetas: np.ndarray, env: gym.Env, n_episodes: int = 1) -> np.ndarray:
    """Of thetas that read observations as the model's policy does, acting as they would in training."""
    policy, returns = copy.deepcopy(model.policy), []
    for theta in thetas:
        policy.load_from_vector(theta)
        returns.append(mean_return(partial(_act, policy), env, 0, n_episodes))
    return np.array(returns)


def _act(policy: Any, obs: Any) -> Any:
    return policy.predict(obs)[0][()]


def spread(values: Any) -> list[Any]:
    """Two cells of a table: the median, and every seed."""
    return [float(np.median(values)), "; ".join(map(number, values))]

"""What the studies share."""

import copy
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from benchmarks.evaluation import EVALUATION_SEED
from benchmarks.tables import number
from benchmarks.trial import mean_return, use_one_thread

# The share of a discounted return that is left out.
_NEGLIGIBLE = 0.02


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


def starts(env_id: str, n_starts: int) -> np.ndarray:
    """The first observations of ``discounted_value``'s episodes."""
    env = gym.make(env_id)
    return np.array([env.reset(seed=EVALUATION_SEED + k)[0] for k in range(n_starts)])


def discounted_value(agent: Any, env_id: str, gamma: float, n_starts: int) -> float:
    """What a temporal-difference critic estimates: no time limit, and so as many steps as the discount lets count."""
    envs = _unlimited(env_id, math.ceil(math.log(_NEGLIGIBLE) / math.log(gamma)), n_starts)
    running, total, weight = {env: env.reset(seed=EVALUATION_SEED + k)[0] for k, env in enumerate(envs)}, 0.0, 1.0
    while running:
        actions = agent.predict(np.array(list(running.values())), deterministic=True)[0]
        for env, action in zip(list(running), actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += weight * float(reward)
            if terminated or truncated:
                del running[env]
        weight *= gamma
    return total / n_starts


@cache
def _unlimited(env_id: str, n_steps: int, n_copies: int) -> list[gym.Env]:
    return [gym.make(env_id, max_episode_steps=n_steps) for _ in range(n_copies)]


def _act(policy: Any, obs: Any) -> Any:
    return policy.predict(obs)[0][()]


def spread(values: Any) -> list[Any]:
    """Two cells of a table: the median, and every seed."""
    return [float(np.median(values)), "; ".join(map(number, values))]

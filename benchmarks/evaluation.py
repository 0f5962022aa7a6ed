"""Returns of a policy on seeded episodes, in the environment's own reward."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

# Evaluation episode k of seed s starts from EVALUATION_SEED + 1000 s + k, which no training environment uses.
EVALUATION_SEED = 1_000_000
# An evaluation episode is cut here, should the environment have no time limit.
LONGEST_EPISODE = 100_000


def episode_returns(act: Callable[[list], Any], envs: Sequence[gym.Env], seed: int, n_episodes: int) -> np.ndarray:
    """The copies in ``envs`` step together, so that one call of ``act`` answers a list of observations."""
    returns = np.zeros(n_episodes)
    for first in range(0, n_episodes, len(envs)):
        own = dict(zip(range(first, n_episodes), envs, strict=False))
        running = {k: env.reset(seed=EVALUATION_SEED + 1000 * seed + k)[0] for k, env in own.items()}
        for _ in range(LONGEST_EPISODE):
            for k, action in zip(list(running), act(list(running.values())), strict=True):
                running[k], reward, terminated, truncated, _ = own[k].step(action)
                returns[k] += float(reward)
                if terminated or truncated:
                    del running[k]
            if not running:
                break
    return returns


def actor(model: Any) -> Callable[[list], Any]:
    """A model's unperturbed, deterministic policy."""
    normalizer = model.get_vec_normalize_env()

    def act(observations: list) -> Any:
        batch: Any
        if isinstance(observations[0], dict):
            batch = {key: np.array([obs[key] for obs in observations]) for key in observations[0]}
        else:
            batch = np.array(observations)
        return model.predict(normalizer.normalize_obs(batch) if normalizer else batch, deterministic=True)[0]

    return act


def mean_return(act: Callable[[Any], Any], env: gym.Env, seed: int, n_episodes: int) -> float:
    return float(episode_returns(lambda observations: map(act, observations), [env], seed, n_episodes).mean())


def evaluate(model: Any, env: gym.Env, seed: int, n_episodes: int) -> float:
    return float(episode_returns(actor(model), [env], seed, n_episodes).mean())

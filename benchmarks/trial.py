"""One run: the same environment, step accounting and evaluation for every algorithm."""

import pkgutil
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from threadpoolctl import threadpool_limits

from benchmarks.provenance import machine, versions
from benchmarks.suite import Settings

# Evaluation episode k of seed s starts from EVALUATION_SEED + 1000 s + k, which no training environment uses.
EVALUATION_SEED = 1_000_000
# An evaluation episode is cut here, should the environment have no time limit.
LONGEST_EPISODE = 100_000


def use_one_thread() -> None:
    th.set_num_threads(1)
    threadpool_limits(1)


def make_env(env_id: str, n_envs: int, seed: int) -> VecEnv:
    return make_vec_env(lambda: gym.make(env_id), n_envs, seed=seed)


def build(settings: Settings, seed: int) -> BaseAlgorithm:
    env, kwargs = make_env(settings.env, settings.n_envs, seed), dict(settings.kwargs)
    if settings.normalize:
        env = VecNormalize(env, norm_reward=settings.normalize == "all", gamma=kwargs.get("gamma", 0.99))
    for name, value in kwargs.items():
        if isinstance(value, str) and value.startswith("lin_"):
            kwargs[name] = LinearSchedule(float(value.removeprefix("lin_")), 0, 1)
    if "action_noise" in kwargs:
        kind, std = kwargs["action_noise"]
        noise, zeros = (
            NormalActionNoise if kind == "normal" else OrnsteinUhlenbeckActionNoise,
            np.zeros(env.action_space.shape or ()),
        )
        kwargs["action_noise"] = noise(zeros, zeros + std)
    if activation := kwargs.get("policy_kwargs", {}).get("activation_fn"):
        kwargs["policy_kwargs"] = kwargs["policy_kwargs"] | {"activation_fn": getattr(th.nn, activation)}
    model = pkgutil.resolve_name(settings.constructor)(settings.policy, env, seed=seed, device="cpu", **kwargs)
    model.set_logger(Logger(None, []))
    return model


def mean_return(act: Callable[[Any], Any], env: gym.Env, seed: int, n_episodes: int) -> float:
    """Over seeded episodes, in the environment's own reward."""
    total = 0.0
    for episode in range(n_episodes):
        obs, _ = env.reset(seed=EVALUATION_SEED + 1000 * seed + episode)
        for _ in range(LONGEST_EPISODE):
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total += float(reward)
            if terminated or truncated:
                break
    return total / n_episodes


def evaluate(model: Any, env: gym.Env, seed: int, n_episodes: int) -> float:
    """The mean return of a model's unperturbed, deterministic policy."""
    normalizer = model.get_vec_normalize_env()

    def act(obs: Any) -> Any:
        action = model.predict(normalizer.normalize_obs(obs) if normalizer else obs, deterministic=True)[0]
        return action[()]

    return mean_return(act, env, seed, n_episodes)


class _BudgetSpent(Exception):
    """ARS ignores a callback's request to stop, and it and PPO would run on to the end of an iteration."""


class Evaluations(BaseCallback):
    """Evaluates at even steps from zero to the budget, with the clock stopped, and then ends the run."""

    def __init__(self, settings: Settings, seed: int) -> None:
        super().__init__()
        self.settings, self.seed, self.env = settings, seed, gym.make(settings.env)
        self.due = sorted(set(np.linspace(0, settings.steps, settings.evaluations + 1).round().tolist()), reverse=True)
        self.curve: dict[str, list[float]] = {"steps": [], "seconds": [], "returns": []}
        self.seconds = 0.0
        self.resumed = time.perf_counter()

    def _on_training_start(self) -> None:
        self._on_step()

    def _on_step(self) -> bool:
        if self.num_timesteps < self.due[-1]:
            return True
        self.seconds += time.perf_counter() - self.resumed
        self.due = [steps for steps in self.due if steps > self.num_timesteps]
        n_episodes = self.settings.episodes if self.due else self.settings.final_episodes
        self.curve["steps"].append(self.num_timesteps)
        self.curve["seconds"].append(round(self.seconds, 3))
        self.curve["returns"].append(float(f"{evaluate(self.model, self.env, self.seed, n_episodes):.6g}"))
        if not self.due:
            raise _BudgetSpent
        self.resumed = time.perf_counter()
        return True


def run_trial(settings: Settings, seed: int) -> dict[str, Any]:
    packages = [name for name in settings.versions if name != "sb3_pbvf_source"]
    if (found := versions(packages, settings.constructor)) != settings.versions:
        raise RuntimeError(f"This worker has {found}, but the run was planned with {settings.versions}")
    use_one_thread()
    model = build(settings, seed)
    evaluations = Evaluations(settings, seed)
    try:
        model.learn(settings.steps, evaluations)
    except _BudgetSpent:
        return {"machine": machine(), "settings": asdict(settings), "seed": seed, **evaluations.curve}
    finally:
        evaluations.env.close()
        model.get_env().close()  # type: ignore[union-attr]
    raise RuntimeError(f"Training ended after {model.num_timesteps} of {settings.steps} steps")

"""One run: the same environment, step accounting and evaluation for every algorithm."""

import time
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from threadpoolctl import threadpool_limits

from benchmarks import tasks
from benchmarks.evaluation import actor, episode_returns, evaluate, mean_return
from benchmarks.provenance import machine, versions
from benchmarks.settings import Settings, box_keys, describe_algorithm, load
from sb3_pbvf.checks import check_choice

__all__ = ["build", "evaluate", "make_env", "mean_return", "run_trial", "use_one_thread"]

_NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
#: Evaluation steps up to this many copies of the environment together.
_COPIES = 32


def use_one_thread() -> None:
    th.set_num_threads(1)
    threadpool_limits(1)


def make_env(env_id: str, n_envs: int, seed: int) -> VecEnv:
    return make_vec_env(lambda: gym.make(env_id), n_envs, seed=seed)


def _make_copy(settings: Settings) -> gym.Env:
    env = settings.recipe.make()
    return gym.wrappers.FlattenObservation(env) if settings.flatten else env


def build(settings: Settings, seed: int) -> Any:
    env, kwargs = make_vec_env(lambda: _make_copy(settings), settings.n_envs, seed=seed), dict(settings.kwargs)
    if settings.normalize_observations or settings.normalize_rewards:
        env = VecNormalize(
            env,
            norm_obs=settings.normalize_observations,
            norm_reward=settings.normalize_rewards,
            gamma=kwargs.get("gamma", 0.99),
            norm_obs_keys=box_keys(env.observation_space),
        )
    for name, value in kwargs.items():
        if isinstance(value, str) and value.startswith("lin_"):
            kwargs[name] = LinearSchedule(float(value.removeprefix("lin_")), 0, 1)
    if kwargs.get("action_noise"):
        (kind, std), zeros = kwargs["action_noise"], np.zeros(env.action_space.shape or ())
        check_choice("action_noise", kind, _NOISES)
        kwargs["action_noise"] = _NOISES[kind](zeros, zeros + std)
    if activation := kwargs.get("policy_kwargs", {}).get("activation_fn"):
        kwargs["policy_kwargs"] = kwargs["policy_kwargs"] | {"activation_fn": getattr(th.nn, activation)}
    # SB3's policies write into the dict that they are given.
    kwargs = {name: dict(value) if isinstance(value, dict) else value for name, value in kwargs.items()}
    model = load(settings.constructor)(settings.policy, env, seed=seed, device="cpu", **kwargs)
    model.set_logger(Logger(None, []))
    return model


class _BudgetSpent(Exception):
    """ARS ignores a callback's request to stop, and it and PPO would run on to the end of an iteration."""


class Evaluations(BaseCallback):
    """Evaluates at even steps from zero to the budget, with the process's CPU clock stopped, and then ends the run."""

    def __init__(self, settings: Settings, seed: int) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed
        self.envs = [_make_copy(settings) for _ in range(min(settings.episodes, _COPIES))]
        self.due = sorted(set(np.linspace(0, settings.steps, settings.evaluations + 1).round().tolist()), reverse=True)
        self.curve: dict[str, list[float]] = {"steps": [], "seconds": [], "updates": [], "returns": []}
        self.episodes: list[np.ndarray] = []
        self.seconds = 0.0
        self.resumed = time.process_time()

    def _on_training_start(self) -> None:
        self._on_step()

    def _on_step(self) -> bool:
        if self.num_timesteps < self.due[-1]:
            return True
        self.seconds += time.process_time() - self.resumed
        self.due = [steps for steps in self.due if steps > self.num_timesteps]
        # The first and the last meet the same episodes, so that their difference is a paired one.
        n_episodes = self.settings.episodes if self.due and self.episodes else self.settings.final_episodes
        self.episodes.append(episode_returns(actor(self.model), self.envs, self.seed, n_episodes))
        if not np.isfinite(self.episodes[-1]).all():
            raise ValueError("Found NaN or infinity in a reward during evaluation")
        self.curve["steps"].append(self.num_timesteps)
        self.curve["seconds"].append(round(self.seconds, 2))
        self.curve["updates"].append(self.model._n_updates)
        self.curve["returns"].append(float(f"{self.episodes[-1].mean():.6g}"))
        if not self.due:
            raise _BudgetSpent
        self.resumed = time.process_time()
        return True

    def change_error(self) -> float:
        """The standard error of the final return minus the first."""
        changes = self.episodes[-1] - self.episodes[0]
        return float(f"{changes.std() / max(len(changes) - 1, 1) ** 0.5:.3g}")


def run_trial(settings: Settings, seed: int) -> dict[str, Any]:
    use_one_thread()
    evaluations = Evaluations(settings, seed)
    with settings.recipe.make() as env:
        found, planned = (
            [describe_algorithm(settings.constructor), tasks.describe(env)],
            [settings.source, settings.env_source],
        )
    if found != planned:
        raise RuntimeError(f"This worker has the code {found}, but the run was planned with {planned}")
    model = build(settings, seed)
    try:
        evaluations.resumed = time.process_time()
        model.learn(settings.steps, evaluations)
    except _BudgetSpent:
        used = versions(
            [name for name in settings.source | settings.env_source if name in ("cma", "mujoco", "sb3_contrib")]
        )
        facts = {"machine": machine(), "versions": used, "settings": asdict(settings), "seed": seed}
        return facts | evaluations.curve | {"change_error": evaluations.change_error()}
    finally:
        for env in *evaluations.envs, model.env:
            env.close()
    raise RuntimeError(f"Training ended after {model.num_timesteps} of {settings.steps} steps")

"""Whole episodes on other processes or machines: a theta goes out, and a summary of its episode comes back."""

import math
import pickle
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor, VecTransposeImage

from sb3_pbvf.checks import check_count, check_finite
from sb3_pbvf.common.collector import TAPE_STEPS
from sb3_pbvf.policies.actor import Actor
from sb3_pbvf.policies.network import Policies
from sb3_pbvf.policies.normalizer import Moments
from sb3_pbvf.processes import process_pool
from sb3_pbvf.pssvf.episodes import Episode

if TYPE_CHECKING:
    from sb3_pbvf.pssvf.pssvf import PSSVF

_MOST_ATTEMPTS = 4
# A worker's environment, kept between episodes. Per thread, because a Dask worker may run several.
_local = threading.local()


class Job(NamedTuple):
    #: The pickled environment factory and policy architecture.
    recipe: bytes
    policy: Policies
    gamma: float
    seed: int
    max_steps: int


class Outcome(NamedTuple):
    episode: Episode
    moments: Moments
    #: The last step's, with Monitor's entry; None if the budget cut the episode short.
    info: dict[str, Any] | None


def run_episode(job: Job) -> Outcome:
    if getattr(_local, "recipe", None) != job.recipe:
        make_env, policy_class, arguments, fixed = pickle.loads(job.recipe)
        if hasattr(_local, "env"):
            _local.env.close()
        _local.env, _local.policy, _local.recipe = make_env(), policy_class(**arguments), job.recipe
        _local.policy.load_state_dict(fixed, strict=False)
    env, policy, rng = _local.env, _local.policy, np.random.default_rng(job.seed)
    if env.action_space != policy.action_space:
        raise ValueError(f"The workers' action space is {env.action_space}, and the model's {policy.action_space}")
    actor = Actor(policy.network, 1, rng)
    actor.assign(0, job.policy)
    rows = [policy.rows_of(env.reset(seed=job.seed)[0])[0].copy()]
    episode, moments, total, done = Episode.of(job.policy, rows[0]), Moments.of(rows[0]), 0.0, False
    while not done and episode.length < job.max_steps:
        rows, rewards = rows[-1:], []
        for _ in range(min(TAPE_STEPS, job.max_steps - episode.length)):
            obs, reward, terminated, truncated, info = env.step(policy.head.to_env(actor.act(rows[-1]))[0])
            rows.append(policy.rows_of(obs)[0].copy())
            rewards.append(float(reward))
            if done := terminated or truncated:
                break
        seen, received = np.concatenate(rows), np.array(rewards)
        check_finite("an observation of a worker's environment", seen)
        check_finite("a reward of a worker's environment", received)
        episode.extend(seen, received, job.gamma, rng)
        moments, total = moments.merge(Moments.of(seen[1:])), total + sum(rewards)
    kept = {key: info[key] for key in ("episode", "is_success") if key in info}
    return Outcome(episode, moments, {"episode": {"r": total, "l": episode.length}, **kept} if done else None)


class EpisodeWorkers:
    """
    Workers for ``PSSVF.set_workers``. As a context manager, it stops the processes that it started.

    :param env: A Gymnasium id, or a function that makes the model's environment with all its wrappers.
    :param n_workers: How many episodes run at once.
    :param executor: Where they run, such as a Dask client's ``get_executor()``; by default, local processes.
    """

    def __init__(self, env: str | Callable[[], gym.Env], n_workers: int, executor: Executor | None = None) -> None:
        check_count("n_workers", n_workers)
        if not isinstance(env, str) and not callable(env):
            raise ValueError("`env` must be a Gymnasium id, or a function that makes the environment")
        # The spec travels, so that workers can make an environment that was registered in this process only.
        self.make_env = gym.spec(env).make if isinstance(env, str) else env
        self.n_workers, self.owns_executor = n_workers, executor is None
        self.executor = executor or process_pool(n_workers)

    def submit(self, job: Job) -> "Future[Outcome]":
        try:
            return self.executor.submit(run_episode, job)
        except BrokenExecutor:
            if not self.owns_executor:
                raise
            self.executor.shutdown()
            self.executor = process_pool(self.n_workers)
            return self.executor.submit(run_episode, job)

    def close(self) -> None:
        if self.owns_executor:
            self.executor.shutdown(cancel_futures=True)

    def __enter__(self) -> "EpisodeWorkers":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RemoteCollector:
    """
    Keeps the workers busy, and takes their episodes in the order in which they were sent.

    That order favours no short episode, and makes a run repeatable whichever worker is faster.
    """

    def __init__(self, model: "PSSVF", workers: EpisodeWorkers) -> None:
        env = model.env
        while isinstance(env, (VecMonitor, VecTransposeImage)):
            env = env.venv
        if isinstance(env, VecEnvWrapper) or model.n_envs != 1:
            raise ValueError("With workers, give the model one environment and no VecEnv wrappers: workers lack them")
        self.model, self.workers = model, workers
        policy = model.policy
        # An extractor's frozen weights and buffers, which theta does not carry.
        fixed = {
            name: value.cpu()
            for name, value in policy.state_dict().items()
            if name.startswith("extractor_template.") and name.partition(".")[2] not in policy.network.extractor_shapes
        }
        self.recipe = cloudpickle.dumps((workers.make_env, type(policy), policy._get_constructor_parameters(), fixed))
        # Twice the workers, so that none waits while the critic trains or a long episode is due.
        self.n_slots = 2 * workers.n_workers
        self.pending: deque[tuple[Job, Future[Outcome]]] = deque()
        self.longest = 1
        self.seeds: list[int] = []

    def reset(self) -> None:
        self.seeds = []
        while self.pending:
            self.pending.pop()[1].cancel()

    def collect(self, callback: BaseCallback) -> bool:
        """As ``Collector.collect``. After a stop, the episodes already running are waited for and counted."""
        model, going_on, enough = self.model, True, False
        while going_on and not enough and model.num_timesteps < model._total_timesteps:
            self._submit()
            going_on, enough = self._take(callback), model._has_enough()
        if not going_on:
            self.pending = deque(entry for entry in self.pending if not entry[1].cancel())
            while self.pending:
                self._take(None)
        return going_on

    def _submit(self) -> None:
        model = self.model
        remaining = model._total_timesteps - model.num_timesteps
        # Each job holds a part of the budget, so that together they cannot exceed it.
        share = min(max(math.ceil(remaining / self.n_slots), self.longest), remaining)
        free = remaining - sum(job.max_steps for job, _ in self.pending)
        while len(self.pending) < self.n_slots and free >= min(share, self.longest):
            self.seeds = self.seeds or [int(model.rng.integers(2**31))] * model.episodes_per_start
            job = Job(self.recipe, model._draw()[0], model.gamma, self.seeds.pop(), min(share, free))
            self.pending.append((job, self.workers.submit(job)))
            free -= job.max_steps

    def _next_outcome(self) -> Outcome:
        for _ in range(_MOST_ATTEMPTS):
            if not isinstance(self.pending[0][1].exception(), BrokenExecutor):
                return self.pending.popleft()[1].result()
            # A lost process fails every unfinished job. The finished ones keep their results.
            self.pending = deque(
                (job, self.workers.submit(job) if isinstance(future.exception(), BrokenExecutor) else future)
                for job, future in self.pending
            )
        raise RuntimeError(
            'The workers keep dying. Does the script guard its top level with `if __name__ == "__main__"`?'
        )

    def _take(self, callback: BaseCallback | None) -> bool:
        model, (episode, moments, info) = self.model, self._next_outcome()
        self.longest = max(self.longest, episode.length * (1 if info else 2))
        model.policy.normalizer.update(moments)
        going_on, end = callback is not None, model.num_timesteps + episode.length
        if callback is not None:
            # Callbacks count their calls, so each step gets one.
            callback.update_locals({"dones": np.zeros(1, bool), "infos": [{}]})
            while going_on and model.num_timesteps < end - 1:
                model.num_timesteps += 1
                going_on = callback.on_step()
        model.num_timesteps = end
        if info is not None:
            model._add(episode)
            model._count_episode(info)
        if callback is not None and going_on:
            callback.update_locals({"dones": np.array([info is not None]), "infos": [info or {}]})
            going_on = callback.on_step()
        return bool(going_on)

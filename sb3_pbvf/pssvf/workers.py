"""Whole episodes on other processes or machines: a theta goes out, and its episode comes back."""

import importlib
import math
import pickle
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecMonitor, VecTransposeImage

from sb3_pbvf.checks import check_count, check_finite
from sb3_pbvf.common.collector import PARTIAL, ROLLOUT_BYTES, Learner, Segment, close_episode
from sb3_pbvf.policies.actor import make_actor
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.processes import kill_pool, process_pool
from sb3_pbvf.pssvf.starts import GroupSeeds

# Times that an episode is sent before its workers' deaths are taken for a fault of the script.
_MOST_ATTEMPTS = 4
# A worker's environment, kept between episodes. Per thread, because a Dask worker may run several.
_local = threading.local()


class Job(NamedTuple):
    #: The pickled environment factory and policy architecture.
    recipe: bytes
    policy: ThetaBatch
    #: The normaliser's ``bounds``.
    bounds: Any
    seed: int
    max_steps: int


class Outcome(NamedTuple):
    flat_obs: np.ndarray
    rewards: np.ndarray
    terminated: bool
    #: The last step's, with Monitor's entry; None if the budget cut the episode short.
    info: dict[str, Any] | None


def run_episode(job: Job) -> Outcome:
    if getattr(_local, "recipe", None) != job.recipe:
        make_env, policy_class, arguments, fixed = pickle.loads(job.recipe)
        if hasattr(_local, "env"):
            _local.env.close()
        _local.env, _local.policy, _local.recipe = make_env(), policy_class(**arguments), job.recipe
        _local.policy.load_state_dict(fixed, strict=False)
    env, policy = _local.env, _local.policy
    if env.action_space != policy.action_space:
        raise ValueError(f"The workers' action space is {env.action_space}, and the model's {policy.action_space}")
    policy.normalizer.bounds = job.bounds
    # With the environment's seed alone, the policy's draws would be the very numbers that the environment draws.
    actor = make_actor(policy.network, 1, np.random.default_rng([job.seed, 1]))
    actor.assign(0, job.policy)
    row = policy.flatten_obs(env.reset(seed=job.seed)[0])[0].astype(policy.layout.dtype)
    flat_obs, stride, done = [row], 1, False
    rewards: list[float] = []
    while len(rewards) < job.max_steps:
        obs, reward, terminated, truncated, info = env.step(actor.to_env(actor.act(row))[0])
        rewards.append(float(reward))
        if done := bool(terminated or truncated):
            break
        row = policy.flatten_obs(obs)[0].astype(row.dtype)
        if len(rewards) % stride == 0:
            flat_obs.append(row)
            if len(flat_obs) * row.nbytes > ROLLOUT_BYTES:
                flat_obs, stride = flat_obs[::2], 2 * stride
    seen = np.concatenate(flat_obs + [row] * done)
    if done:
        close_episode(seen, obs, terminated, lambda own: policy.flatten_obs(own)[0][0])
    check_finite("an observation of a worker's environment", seen)
    check_finite("a reward of a worker's environment", received := np.array(rewards))
    summary = {"episode": {"r": sum(rewards), "l": len(rewards)}}
    summary |= {key: info[key] for key in ("episode", "is_success") if key in info}
    return Outcome(seen, received, bool(terminated), summary if done else None)


def _find_spec(env_id: str) -> EnvSpec:
    """For any id that ``gym.make`` takes: it may name a module to import, and may leave out the version."""
    module, _, env_id = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    namespace, name, version = parse_env_id(env_id)
    return gym.spec(get_env_id(namespace, name, find_highest_version(namespace, name) if version is None else version))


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
        self.make_env = _find_spec(env).make if isinstance(env, str) else env
        self.n_workers, self.owns_executor = n_workers, executor is None
        self.executor = executor or process_pool(n_workers)

    def submit(self, job: Job) -> Future[Outcome]:
        try:
            return self.executor.submit(run_episode, job)
        except BrokenExecutor:
            if not self.owns_executor:
                raise
            self.kill()
            return self.executor.submit(run_episode, job)

    def kill(self) -> None:
        """End the local processes at once, even in a step that hangs. The next episode starts new ones."""
        if self.owns_executor:
            kill_pool(self.executor)
            self.executor = process_pool(self.n_workers)

    def close(self) -> None:
        if self.owns_executor:
            self.executor.shutdown(cancel_futures=True)

    def __enter__(self) -> EpisodeWorkers:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: Any) -> EpisodeWorkers:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("Episode workers cannot be pickled: call `set_workers(None)` first, or use `save`")


class WorkerCollector:
    """
    Keeps the workers busy, and takes their episodes in the order in which they were sent.

    That order favours no short episode, and makes a run repeatable whichever worker is faster.
    """

    def __init__(self, learner: Learner, workers: EpisodeWorkers, seeds: GroupSeeds) -> None:
        if (env := learner.env) is None:
            raise ValueError("The model has no environment: pass one to `load`, or call `set_env`")
        while isinstance(env, (VecMonitor, VecTransposeImage)):
            env = env.venv
        if isinstance(env, VecEnvWrapper) or env.num_envs != 1:
            raise ValueError("With workers, give the model one environment and no VecEnv wrappers: workers lack them")
        self.learner, self.workers, self.seeds = learner, workers, seeds
        policy = learner.policy
        # An extractor's frozen weights and buffers, which theta does not carry.
        fixed = {
            name: value.cpu()
            for name, value in policy.state_dict().items()
            if name.startswith("extractor_template.") and name.partition(".")[2] not in policy.network.extractor_shapes
        }
        self.recipe = cloudpickle.dumps((workers.make_env, type(policy), policy.constructor_arguments(), fixed))
        # Twice the workers, so that none waits while the critic trains or a long episode is due.
        self.n_parallel = 2 * workers.n_workers
        self.pending: deque[tuple[Job, Future[Outcome]]] = deque()
        spec = env.envs[0].spec if isinstance(env, DummyVecEnv) else None
        self.time_limit = spec.max_episode_steps if spec else None
        #: The steps that an episode may need, as far as the episodes so far tell.
        self.longest = 0
        self.n_finished = 0
        #: Whether the present call of ``learn`` has yet to send an episode.
        self.is_idle = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pending": deque()}

    def abandon(self) -> None:
        if any(not future.done() for _, future in self.pending):
            self.workers.kill()
        while self.pending:
            self.pending.pop()[1].cancel()
        self.is_idle = True

    def collect(self, callback: BaseCallback, total_timesteps: int) -> bool:
        learner, going_on, is_due = self.learner, True, False
        while going_on and not is_due and learner.num_timesteps < total_timesteps:
            self._submit(total_timesteps - learner.num_timesteps)
            going_on, is_due = self._take(callback), learner.update_is_due()
        # None is cancelled: Dask would report that as done even for an episode that is running.
        while self.pending and not going_on:
            self._take(None)
        self.is_idle = not going_on or learner.num_timesteps >= total_timesteps
        return going_on

    def _submit(self, remaining: int) -> None:
        # Until anything is known of their length, an episode may need the whole budget.
        needed = self.longest or self.time_limit or remaining
        if self.is_idle:
            # A worker cannot pause an episode, so a call that is shorter than one must overshoot or learn nothing.
            remaining, self.is_idle = max(remaining, needed), False
        # Each job holds a part of the budget, so that together they cannot exceed it.
        share = min(max(math.ceil(remaining / self.n_parallel), needed), remaining)
        free = remaining - sum(job.max_steps for job, _ in self.pending)
        while len(self.pending) < self.n_parallel and free >= min(share, needed):
            seed, policy = self.seeds.draw(), self.learner.next_policy()[0]
            job = Job(self.recipe, policy, self.learner.policy.normalizer.bounds, seed, min(share, free))
            self.pending.append((job, self.workers.submit(job)))
            free -= job.max_steps

    def _next_outcome(self) -> tuple[Job, Outcome]:
        for _ in range(_MOST_ATTEMPTS):
            if not isinstance(self.pending[0][1].exception(), BrokenExecutor):
                job, future = self.pending.popleft()
                return job, future.result()
            # A lost process fails every unfinished job. The finished ones keep their results.
            self.pending = deque(
                (job, self.workers.submit(job) if isinstance(future.exception(), BrokenExecutor) else future)
                for job, future in self.pending
            )
        raise RuntimeError(
            'The workers keep dying. Does the script guard its top level with `if __name__ == "__main__"`?'
        )

    def _take(self, callback: BaseCallback | None) -> bool:
        learner, (job, (flat_obs, rewards, terminated, info)) = self.learner, self._next_outcome()
        done, going_on, end = info is not None, callback is not None, learner.num_timesteps + len(rewards)
        self.longest = max(self.longest, len(rewards) * (1 if done else 2))
        dones = np.zeros((len(rewards), 1), bool)
        dones[-1] = done
        # Callbacks count their calls, so each step gets one.
        for reward, own_dones in zip(rewards[:, None], dones, strict=True):
            if callback is None or not going_on:
                break
            learner.num_timesteps += 1
            infos = [info if own_dones[0] else {}]
            callback.update_locals({"rewards": reward, "dones": own_dones, "infos": infos})
            going_on = callback.on_step()
            reward[...] = callback.locals["rewards"]
        learner.num_timesteps = end
        number, actions = self.n_finished if done else PARTIAL, np.empty((len(rewards), 0))
        learner.store(Segment(job.policy, 0, number, flat_obs, actions, rewards, True, done, terminated))
        if info is not None:
            self.n_finished += 1
            learner.record_episode(info)
        return bool(going_on)

"""The one loop that steps environments, and what it and an algorithm ask of each other."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_pbvf.checks import check_finite
from sb3_pbvf.common.gym_vector import GymVectorEnv
from sb3_pbvf.common.resets import ResetWatch
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.actor import ActionNoise, make_actor
from sb3_pbvf.policies.network import ThetaBatch

# The rollout buffer's limits, which bound its memory even if no episode ends.
ROLLOUT_STEPS, ROLLOUT_BYTES = 1024, 32e6
#: In place of the number of an episode that is not seen whole.
PARTIAL = -1


class Segment(NamedTuple):
    """Consecutive steps of one policy in one episode."""

    policy: ThetaBatch
    env: int
    #: The episode's place in the order of starting, or ``PARTIAL``.
    episode: int
    #: One more row than there are steps: the last is where the segment led. Workers thin out those of long episodes.
    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    #: Whether the episode begins here, whether it ends here, and whether it ends by itself and not at a time limit.
    first: bool
    done: bool
    terminated: bool
    #: False if the environment gave no final observation. The one before it then stands in.
    has_final_obs: bool = True


class Learner(Protocol):
    """What a collector asks of an algorithm."""

    policy: ThetaPolicy
    env: VecEnv | None
    rng: np.random.Generator
    num_timesteps: int

    @property
    def exploration(self) -> ActionNoise:
        """For the policies that run next."""

    def next_policy(self) -> tuple[ThetaBatch, float]:
        """The next policy to run, and for how many steps; infinity means until its episode ends."""

    def record_step(self, obs: Any, dones: np.ndarray) -> bool:
        """Take note of a vector step, and say whether collecting must pause after it."""

    def store(self, segment: Segment) -> None:
        """Keep what is needed of these steps."""

    def record_episode(self, info: dict[str, Any]) -> None:
        """Count and log an episode, from the info of its last step."""

    def update_is_due(self) -> bool: ...


class Collector(Protocol):
    """What an algorithm asks of a source of experience: its own VecEnv, or episode workers."""

    def collect(self, callback: BaseCallback, total_timesteps: int) -> bool:
        """Run until an update is due or the budget is spent. False means that a callback asked to stop."""

    def abandon(self) -> None:
        """Learning has failed or was interrupted: stop whatever still runs."""


class CallbackLocals(dict):
    """What callbacks see. ``obs_tensor`` becomes a tensor only when it is read, which spares most runs 5% of a step."""

    def __getitem__(self, key: str) -> Any:
        value = dict.__getitem__(self, key)
        return obs_as_tensor(value, self["self"].device) if key == "obs_tensor" else value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default


def close_episode(flat_obs: np.ndarray, final_obs: Any, terminated: bool, flatten: Callable[[Any], np.ndarray]) -> bool:
    """Write an episode's final observation into the last row, and say whether there was one."""
    parts = final_obs.values() if isinstance(final_obs, dict) else [final_obs]
    row = None if any(part is None for part in parts) else flatten(final_obs)
    # Nothing follows a termination, so its observation may be anything: a simulator that blew up gives NaN.
    is_known = row is not None and not (terminated and not np.isfinite(row).all())
    flat_obs[-1] = row if is_known else flat_obs[-2]
    return is_known


class VecEnvCollector:
    """
    Runs a policy of its own in each sub-environment, and hands the steps to the algorithm as segments.

    It alone deals with callbacks, auto-reset, truncation and the step budget. Episodes run on from call to call.

    :param obs: The observations that the environments last gave.
    :param episode_starts: Which of them begin an episode.
    """

    def __init__(self, learner: Learner, env: VecEnv, obs: Any, episode_starts: np.ndarray) -> None:
        self.learner, self.obs, self.n_parallel = learner, obs, env.num_envs
        self.layout, action_dist, n_envs = learner.policy.layout, learner.policy.action_dist, env.num_envs
        self.watch = ResetWatch(env)
        self.actor = make_actor(learner.policy.network, n_envs, learner.rng)
        # The actor computes in double precision, and NumPy is fastest when it need not cast.
        dtype = self.layout.dtype if self.layout.has_images else np.dtype(np.float64)
        self.length = int(np.clip(ROLLOUT_BYTES / (n_envs * self.layout.size * dtype.itemsize), 1, ROLLOUT_STEPS))
        self.flat_obs = np.zeros((self.length + 1, n_envs, self.layout.size), dtype)
        self.actions: np.ndarray = np.zeros((self.length, n_envs, action_dist.action_size), action_dist.action_dtype)
        self.rewards = np.zeros((self.length, n_envs))
        self._cut_views()
        self.flat_obs[0] = self.layout.flatten(obs)
        check_finite("an observation from the environment's reset", self.flat_obs[0])
        self.time = self.clock = 0  # In the rollout buffer, and in all.
        #: A simulator whose environments spend a step on resetting. A segment then starts after that step.
        self.simulator = env.unwrapped if isinstance(env.unwrapped, GymVectorEnv) else None
        resetting = set(self.simulator.resetting if self.simulator else ())
        self.segment_starts = [int(index in resetting) for index in range(n_envs)]
        self.is_first: list[bool] = episode_starts.tolist()
        self.episodes = np.where(episode_starts, np.cumsum(episode_starts) - 1, PARTIAL).tolist()
        self.n_started = sum(self.is_first)
        self.policies: list[Any] = [None] * n_envs
        self.expiries = [math.inf] * n_envs
        # Drawn only when the next step is due, so that they come from the updated policy.
        self.waiting = list(range(n_envs))
        #: What the environment returned, while the callbacks look at it. A copy that they make goes on from here.
        self.open_step: tuple[Any, np.ndarray, np.ndarray, Any, np.ndarray | None] | None = None

    def _cut_views(self) -> None:
        # Indexing a list is several times cheaper than indexing an array.
        self.obs_views, self.action_views = list(self.flat_obs), list(self.actions)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"obs_views": None, "action_views": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._cut_views()

    def switch_policies(self) -> int:
        """Have every environment take a new policy, and give the number of the first episode that only those play."""
        self.flush()
        self.waiting = list(range(self.n_parallel))
        return self.n_started - (0 if self.open_step else sum(self.is_first))

    def abandon(self) -> None:
        # The environments may be in the middle of a step.
        self.watch.stepping, self.watch.disturbed = False, True

    def collect(self, callback: BaseCallback, total_timesteps: int) -> bool:
        learner, env, watch = self.learner, self.learner.env, self.watch
        assert env is not None
        vec_normalize = unwrap_vec_normalize(env)
        flatten, is_flat, actor = self.layout.flatten, self.layout.is_flat, self.actor
        obs_views, action_views, n_envs, simulator = self.obs_views, self.action_views, env.num_envs, self.simulator
        # SB3 stands this in for no callback at all.
        is_watched = type(callback) is not ConvertCallback or callback.callback is not None
        going_on, pauses, is_due, next_expiry = True, False, False, min(self.expiries)
        while going_on and not (pauses or is_due) and (self.open_step or learner.num_timesteps < total_timesteps):
            time = self.time
            if self.open_step:
                new_obs, rewards, dones, infos, raw_rewards = self.open_step
            else:
                if watch.disturbed:
                    break
                if self.waiting:
                    self._draw()
                    next_expiry = min(self.expiries)
                own_actions, obs = action_views[time], self.obs
                own_actions[...] = actor.act(obs_views[time])
                actions = actor.to_env(own_actions)
                n_steps = n_envs if simulator is None else n_envs - len(simulator.resetting)
                watch.stepping = True
                new_obs, rewards, dones, infos = env.step(actions)
                watch.stepping = False
                raw_rewards = None if vec_normalize is None else _reward_record(vec_normalize)
                obs_views[time + 1][...] = new_obs if is_flat else flatten(new_obs)
                learner.num_timesteps += n_steps
                if is_watched:
                    self.open_step = new_obs, rewards, dones, infos, raw_rewards
                    step = {"obs_tensor": obs, "actions": actions, "new_obs": new_obs}
                    step["rewards"], step["dones"], step["infos"] = rewards, dones, infos
                    callback.update_locals(step)
                    going_on = callback.on_step()
                    rewards = dict.get(callback.locals, "rewards", rewards)
            self.rewards[time] = rewards if raw_rewards is None else _unnormalised(rewards, raw_rewards)
            self.obs, self.time, self.clock, self.open_step = new_obs, time + 1, self.clock + 1, None
            pauses = learner.record_step(new_obs, dones)
            if np.count_nonzero(dones) or self.clock >= next_expiry or self.time == self.length:
                self._end_segments(dones, infos, self.clock >= next_expiry)
                is_due = learner.update_is_due()
        if pauses or not is_due or not going_on or watch.disturbed:
            self.flush()
        return bool(going_on)

    def _draw(self) -> None:
        for index in self.waiting:
            self.policies[index], duration = self.learner.next_policy()
            self.expiries[index] = self.clock + duration
            self.actor.assign(index, self.policies[index])
        self.waiting.clear()
        self.actor.set_noise(self.learner.exploration)

    def _end_segments(self, dones: np.ndarray, infos: list[dict[str, Any]], any_expires: bool) -> None:
        for index in range(self.n_parallel) if any_expires else dones.nonzero()[0].tolist():
            expiry, done = self.expiries[index], dones[index]
            if done:
                self._hand_over(index, infos[index])
                self.segment_starts[index] += bool(self.simulator and self.simulator.resetting)
                self.episodes[index] = self.n_started
                self.n_started += 1
                self.learner.record_episode(infos[index])
            if self.clock >= expiry or (done and expiry == math.inf):
                self._hand_over(index)
                self.waiting.append(index)
        if self.time == self.length:
            self.flush()

    def flush(self) -> None:
        """Hand over the steps of all running episodes."""
        for index in range(self.n_parallel):
            self._hand_over(index)
        self.flat_obs[0] = self.flat_obs[self.time]
        if self.open_step:
            self.flat_obs[1], self.actions[0] = self.flat_obs[self.time + 1], self.actions[self.time]
        self.time, self.segment_starts = 0, [start - self.time for start in self.segment_starts]

    def _hand_over(self, index: int, final_info: dict[str, Any] | None = None) -> None:
        start, end = self.segment_starts[index], self.time
        if start >= end:
            return
        flat_obs = self.flat_obs[start : end + 1, index].astype(self.layout.dtype)
        actions, rewards = self.actions[start:end, index].copy(), self.rewards[start:end, index].copy()
        first, done, terminated, has_final_obs = self.is_first[index], final_info is not None, False, True
        self.segment_starts[index], self.is_first[index] = end, done
        if final_info is not None:
            # The environment has reset itself: the last row belongs to the next episode.
            terminated = not final_info.get("TimeLimit.truncated", False)
            final_obs = final_info.get("terminal_observation")
            has_final_obs = close_episode(flat_obs, final_obs, terminated, self.layout.flatten_one)
        check_finite(f"an observation of environment {index}", flat_obs)
        check_finite(f"a reward of environment {index}", rewards)
        policy, episode = self.policies[index], self.episodes[index]
        self.learner.store(
            Segment(policy, index, episode, flat_obs, actions, rewards, first, done, terminated, has_final_obs)
        )


def _reward_record(vec_normalize: VecNormalize) -> np.ndarray:
    """The last step's rewards as the environment gave them, as ``VecNormalize`` passed them on, and their unit."""
    original = vec_normalize.get_original_reward()
    unit = vec_normalize.unnormalize_reward(np.ones(len(original)))
    return np.stack([original, vec_normalize.normalize_reward(original), unit])


def _unnormalised(rewards: np.ndarray, record: np.ndarray) -> np.ndarray:
    """
    Normalised rewards drift and are clipped, so returns made of them would not be comparable.

    What a callback or an outer wrapper has changed is kept, in the environment's unit.
    """
    original, normalised, unit = record
    return np.where(rewards == normalised, original, rewards * unit)

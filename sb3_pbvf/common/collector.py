"""The one loop that steps environments."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pbvf.checks import check_finite
from sb3_pbvf.policies.actor import Actor
from sb3_pbvf.policies.network import Policies

if TYPE_CHECKING:
    from sb3_pbvf.common.base import ThetaAlgorithm

# Steps recorded before they are handed over, so that memory is bounded even if no episode ends.
TAPE_STEPS, TAPE_BYTES = 1024, 32e6


class Segment(NamedTuple):
    """Consecutive steps of one policy in one episode."""

    policy: Policies
    env: int
    #: The episode's place in the order of starting.
    episode: int
    #: One more row than there are steps: the last is where the segment led.
    rows: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    #: Whether the episode ended, and whether it did so by itself and not at a time limit.
    done: bool
    terminated: bool


class Collector:
    """
    Runs a policy of its own in each sub-environment, and hands the steps to the algorithm as segments.

    It alone deals with callbacks, auto-reset, truncation and the step budget.
    """

    def __init__(self, model: "ThetaAlgorithm") -> None:
        self.model, self.layout, head = model, model.policy.layout, model.policy.head
        n_envs = model.n_envs
        self.actor = Actor(model.policy.network, n_envs, model.rng, model.action_std)
        dtype = np.dtype(np.float64) if self.actor.reads_raw else self.layout.dtype
        self.length = int(np.clip(TAPE_BYTES / (n_envs * self.layout.size * dtype.itemsize), 1, TAPE_STEPS))
        self.rows = np.empty((self.length + 1, n_envs, self.layout.size), dtype)
        self.actions: np.ndarray = np.empty((self.length, n_envs, head.action_size), head.action_dtype)
        self.rewards = np.empty((self.length, n_envs))
        # Each step's views, cut once: indexing a list is several times cheaper than indexing an array.
        self._inputs, self._taken = list(self.rows), list(self.actions)
        self.n_started = 0
        self._start(model._last_obs)

    def _start(self, obs: Any) -> None:
        n_envs = self.model.n_envs
        self.time = self.clock = 0  # On the tape, and since the reset.
        self.rows[0] = self.layout.flatten(obs)
        check_finite("an observation from the environment's reset", self.rows[0])
        self.starts = [0] * n_envs
        self.episodes = list(range(self.n_started, self.n_started + n_envs))
        self.n_started += n_envs
        self.policies: list[Any] = [None] * n_envs
        self.expiries = [math.inf] * n_envs
        # Drawn only when the next step is due, so that they come from the updated policy.
        self.waiting = list(range(n_envs))

    def restart(self) -> None:
        """Make every environment begin a new episode, with a new policy."""
        model = self.model
        assert model.env is not None
        if len(self.waiting) < model.n_envs:
            model._last_obs = model.env.reset()  # type: ignore[assignment]
            model._last_episode_starts = np.ones(model.n_envs, bool)
            self._start(model._last_obs)

    @property
    def next_episode(self) -> int:
        """The oldest episode still running."""
        return min(self.episodes)

    def collect(self, callback: BaseCallback, max_steps: float = math.inf) -> bool:
        """
        Step until the algorithm has enough, ``max_steps`` vector steps have passed, or the budget is spent.

        :return: False if a callback asked to stop.
        """
        model, env, normalized = self.model, self.model.env, self.model._vec_normalize_env
        assert env is not None
        flatten, act, to_env = self.layout.flatten, self.actor.act, self.actor.to_env
        received, n_envs = self.rewards, model.n_envs
        inputs, taken, is_flat = self._inputs, self._taken, self.layout.is_flat
        budget = self.clock + math.ceil((model._total_timesteps - model.num_timesteps) / n_envs)
        deadline = min(self.clock + max_steps, budget)
        going_on, enough, next_expiry = True, False, min(self.expiries)
        while going_on and not enough and self.clock < deadline:
            if self.waiting:
                self._draw()
                next_expiry = min(self.expiries)
            time = self.time
            own_actions = taken[time]
            own_actions[...] = act(inputs[time])
            actions = to_env(own_actions)
            new_obs, rewards, dones, infos = env.step(actions)
            # Normalised rewards drift and are clipped, so returns made of them would not be comparable.
            received[time] = rewards if normalized is None else normalized.get_original_reward()
            inputs[time + 1][...] = new_obs if is_flat else flatten(new_obs)
            self.time += 1
            self.clock += 1
            model.num_timesteps += n_envs
            model._last_obs, model._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            if True in dones.tolist() or self.clock >= next_expiry or self.time == self.length:
                self._end_segments(dones, infos)
                enough = model._has_enough()
            callback.update_locals(
                {"new_obs": new_obs, "actions": actions, "rewards": rewards, "dones": dones, "infos": infos}
            )
            going_on = callback.on_step()
        if not enough or not going_on:
            self._flush()
        return bool(going_on)

    def _draw(self) -> None:
        for index in self.waiting:
            self.policies[index], duration = self.model._draw()
            self.expiries[index] = self.clock + duration
            self.actor.assign(index, self.policies[index])
        self.waiting.clear()

    def _end_segments(self, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        for index, done in enumerate(dones.tolist()):
            expiry = self.expiries[index]
            if done:
                self._hand_over(index, infos[index])
                self.episodes[index] = self.n_started
                self.n_started += 1
                self.model._count_episode(infos[index])
            if self.clock >= expiry or (done and expiry == math.inf):
                self._hand_over(index)
                self.waiting.append(index)
        if self.time == self.length:
            self._flush()

    def _flush(self) -> None:
        for index in range(self.model.n_envs):
            self._hand_over(index)
        self.rows[0] = self.rows[self.time]
        self.time, self.starts = 0, [0] * self.model.n_envs

    def _hand_over(self, index: int, final_info: dict[str, Any] | None = None) -> None:
        start, end = self.starts[index], self.time
        if start == end:
            return
        self.starts[index] = end
        rows = self.rows[start : end + 1, index].astype(self.layout.dtype)
        rewards = self.rewards[start:end, index].copy()
        terminated = False
        if final_info is not None:
            # The environment has reset itself: the row on the tape belongs to the next episode.
            rows[-1] = self.layout.flatten_one(final_info["terminal_observation"])
            terminated = not final_info.get("TimeLimit.truncated", False)
        check_finite(f"an observation of environment {index}", rows)
        check_finite(f"a reward of environment {index}", rewards)
        actions, done = self.actions[start:end, index].copy(), final_info is not None
        policy, episode = self.policies[index], self.episodes[index]
        self.model._store(Segment(policy, index, episode, rows, actions, rewards, done, terminated))

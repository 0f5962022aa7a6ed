"""Tiny tasks, and models that learn them in a second."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pbvf import PAVF, PSSVF, PSVF, REINFORCE, StochasticPAVF

ALGORITHMS = [REINFORCE, PSSVF, PSVF, PAVF, StochasticPAVF]
TD = [PSVF, PAVF, StochasticPAVF]
UNIT = spaces.Box(-1, 1, (1,))
_SMALL_TD = {"learning_starts": 100, "batch_size": 64, "gamma": 0.5, "resample_freq": 10, "n_probes": 8}
SMALL = {
    REINFORCE: {"gamma": 0.5, "learning_rate": 0.02},
    PSSVF: {},
    **{
        cls: {**_SMALL_TD, "critic_kwargs": {"net_arch": [32, 32]}, "learning_rate": 5e-3, "gradient_steps": 8}
        for cls in TD
    },
}
_OF_OTHER_CRITICS = {"critic_kwargs", "critic_type", "critic_class", "encoding", "relabel_std", "local_behaviour"}
#: Steps in which each learns ``Cue``.
BUDGET = {REINFORCE: 2000, PSSVF: 3000, PSVF: 1500, PAVF: 1000, StochasticPAVF: 1500}


def extreme(space, cue):
    """The lowest or the highest member of a space; for images, one half lit or the other."""
    if isinstance(space, spaces.Dict):
        return {key: extreme(part, cue) for key, part in space.items()}
    if is_image_space(space):
        image = np.zeros(space.shape, np.uint8)
        np.array_split(image, 2, axis=1)[cue][:] = 255
        return image
    if isinstance(space, spaces.Box):
        return (space.high if cue else space.low).copy()
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, cue, space.dtype)
    return space.start + cue * ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)


class Cue(gym.Env):
    """Each step shows the lowest or highest observation, and pays up to 1 for the action at the same extreme."""

    def __init__(self, observation_space=UNIT, action_space=UNIT, length=10, reward_scale=1.0):
        self.observation_space, self.action_space = observation_space, action_space
        self.length, self.reward_scale, self.n_steps = length, reward_scale, 0

    def _observe(self):
        self.cue = int(self.np_random.integers(2))
        return extreme(self.observation_space, self.cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        right, wrong = (np.asarray(extreme(self.action_space, cue), float) for cue in (self.cue, 1 - self.cue))
        reward = 1 - np.abs(action - right).sum() / np.abs(wrong - right).sum()
        self.time, self.n_steps = self.time + 1, self.n_steps + 1
        return self._observe(), self.reward_scale * reward, False, self.time == self.length, {}


class Investment(gym.Env):
    """
    Each step shows a cue and a credit, and pays the credit. Acting on the cue's side earns the next step's credit, and
    costs half as much at once. So whoever looks only at the next reward does exactly wrong.
    """

    observation_space, action_space = spaces.Box(-1, 1, (2,)), UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, np.float32([self.np_random.choice([-1, 1]), 0])
        return self.state, {}

    def step(self, action):
        earned = self.state[0] * action[0]
        reward = float(self.state[1] - earned / 2)
        self.time, self.state = self.time + 1, np.float32([self.np_random.choice([-1, 1]), earned])
        return self.state, reward, False, self.time == 10, {}


def small(algorithm, env=None, policy="MlpPolicy", seed=0, **kwargs):
    if policy == "MlpPolicy":
        kwargs["policy_kwargs"] = {"net_arch": [16], **kwargs.get("policy_kwargs", {})}
    if algorithm in TD and not kwargs.keys() & _OF_OTHER_CRITICS:
        kwargs["critic_kwargs"] = SMALL[algorithm]["critic_kwargs"] | {"horizon": 1}
    return algorithm(policy, env or Cue(), seed=seed, **{**SMALL[algorithm], **kwargs})


def cues(n_envs, **kwargs):
    return make_vec_env(Cue, n_envs, seed=0, **kwargs)


def skill(model, env=None):
    """The mean reward on ``Cue``: 1 at best, and 0.5 for any policy that ignores the cue."""
    env, rewards = env or Cue(), []
    env.reset(seed=0)
    for cue in 0, 1:
        env.cue = cue
        action = model.predict(extreme(env.observation_space, cue), deterministic=True)[0]
        rewards.append(env.step(action)[1] / env.reward_scale)
    return np.mean(rewards)


def theta(model):
    return model.policy.parameters_to_vector().copy()


def mean_return(model, env, n_episodes=5):
    env, total = gym.make(env) if isinstance(env, str) else env, 0.0
    for episode in range(n_episodes):
        obs, done = env.reset(seed=5000 + episode)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(model.predict(obs, deterministic=True)[0][()])
            total, done = total + reward, terminated or truncated
    return total / n_episodes


class OnStep(BaseCallback):
    """Calls a function with itself at each step, and stops if that returns False."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False

"""Gymnasium's vector environments, in each autoreset mode."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pbvf import PAVF, PSSVF, PSVF
from tests.tasks import BUDGET, UNIT, Cue, OnStep, mean_return, skill, small

MODES = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)


class Clock(gym.Env):
    """It observes the time, and pays the next one. Episodes of odd lengths end by themselves."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), UNIT
    n_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, int(self.np_random.integers(1, 8))
        return np.float32([0]), {}

    def step(self, action):
        self.time, self.n_steps = self.time + 1, self.n_steps + 1
        ends, is_odd = self.time == self.length, self.length % 2 == 1
        return np.float32([self.time]), self.time, ends and is_odd, ends and not is_odd, {"is_success": is_odd}


@MODES
def test_only_real_steps_are_stored_and_counted(mode):
    env = SyncVectorEnv([Clock] * 3, copy=False, autoreset_mode=mode)
    model = small(PAVF, env, gradient_steps=0, resample_freq=3, train_freq=7)
    for _ in range(30):
        model.learn(10, reset_num_timesteps=False)
    data = model.replay_buffer.export()
    obs, next_obs = data["obs"][:, 0], data["next_obs"][:, 0]
    assert len(obs) == model.num_timesteps == sum(env.get_attr("n_steps"))
    assert (next_obs == obs + 1).all() and (data["rewards"] == next_obs).all() and (data["first"] == (obs == 0)).all()
    assert set(next_obs[data["terminated"]]) == {1, 3, 5, 7}
    assert all(own["r"] == own["l"] * (own["l"] + 1) / 2 for own in model.ep_info_buffer)
    assert [own["l"] % 2 == 1 for own in model.ep_info_buffer] == list(model.ep_success_buffer) != []


@MODES
def test_episodes_are_whole(mode):
    data = PSSVF("LinearPolicy", SyncVectorEnv([Clock] * 3, autoreset_mode=mode), seed=0).learn(400).recorded_episodes()
    assert (data["returns"] == data["lengths"] * (data["lengths"] + 1) / 2).all() and len(data["returns"]) > 70


def test_every_algorithm_learns(algorithm):
    steps = {"gradient_steps": 20} if algorithm.__name__.endswith("VF") and algorithm is not PSSVF else {}
    assert skill(small(algorithm, SyncVectorEnv([Cue] * 2), **steps).learn(BUDGET[algorithm])) > 0.8


def test_async_environments_give_the_same_run():
    thetas = []
    for cls in SyncVectorEnv, AsyncVectorEnv:
        model = PSSVF("LinearPolicy", cls([Cue] * 2), seed=0).learn(600)
        thetas.append(model.policy.parameters_to_vector())
        model.env.close()
    assert thetas[0].any() and np.array_equal(*thetas)


def test_the_native_cartpole_is_solved():
    model = PSSVF("LinearPolicy", gym.make_vec("CartPole-v1", 128), seed=0).learn(300_000)
    assert mean_return(model, "CartPole-v1") > 475
    model.save(file := io.BytesIO())
    loaded = PSSVF.load(file, gym.make_vec("CartPole-v1", 4))
    assert evaluate_policy(loaded, loaded.get_env(), 4)[0] > 400


@MODES
@pytest.mark.parametrize(
    "space", [spaces.Box(0, 255, (8, 8, 1), np.uint8), spaces.Dict({"a": UNIT, "b": spaces.Discrete(2)})]
)
def test_images_and_dicts(mode, space):
    env, seen = SyncVectorEnv([lambda: Cue(space)] * 2, autoreset_mode=mode), []
    model = small(PSVF, env, "auto", gradient_steps=0).learn(60, OnStep(lambda c: seen.extend(c.locals["infos"])))
    assert [info["episode"]["l"] for info in seen if "episode" in info] == [10] * 6 and model.replay_buffer.size() == 60


def test_a_reset_by_the_user_is_noticed():
    model = PSSVF("LinearPolicy", env := SyncVectorEnv([Cue] * 2), seed=0).learn(10)
    env.reset()
    assert set(model.learn(100, reset_num_timesteps=False).recorded_episodes()["lengths"]) == {10}

import io
import math

import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_pbvf import REINFORCE
from sb3_pbvf.envs import Plant
from tests.tasks import Cue, mean_return, theta


def test_narrows_its_noise_to_an_actuator_that_is_far_too_strong():
    model = REINFORCE("MlpPolicy", Plant(1000), seed=0).learn(1000)
    model.save(file := io.BytesIO())
    model = REINFORCE.load(file, Plant(1000)).learn(25_000)
    assert mean_return(model, Plant(1000), 20) > -50


def test_a_given_deviation_is_left_to_the_gradient():
    model = REINFORCE("MlpPolicy", Plant(1000), policy_kwargs={"log_std_init": -1}, seed=0).learn(3000)
    assert theta(model)[-2:] == pytest.approx(-1, abs=0.05)


def test_keeps_exploring_where_noise_is_a_mere_cost_at_every_size():
    env = Cue(length=200)
    env.step = lambda action, step=env.step: (lambda own: (own[0], -float(action[0] ** 2), *own[2:]))(step(action))
    model = REINFORCE("LinearPolicy", env, seed=0)
    assert theta(model.learn(4000))[-1] < -6
    assert math.isclose(theta(model.learn(4000))[-1], -0.5, abs_tol=0.01)


def test_solves_cartpole_from_64_environments():
    model = REINFORCE("MlpPolicy", make_vec_env("CartPole-v1", 64, seed=0), seed=0).learn(60_000)
    assert mean_return(model, "CartPole-v1") > 400

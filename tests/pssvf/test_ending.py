"""A call of ``learn`` ends on a policy that has proved itself."""

import gymnasium as gym
import numpy as np
import pytest

from sb3_pbvf import PSSVF
from sb3_pbvf.pssvf.groups import Group, Role, Trial
from sb3_pbvf.pssvf.standings import Standings
from tests.own.test_modules import Law
from tests.tasks import UNIT, mean_return, theta


def test_a_call_that_is_little_longer_than_an_episode_ends_near_its_best():
    # On this seed the search leaves a policy worth 500, long before its episodes end, for one worth 24.
    model = PSSVF("LinearPolicy", gym.make_vec("CartPole-v1", 1024), seed=105).learn(700_000)
    assert mean_return(model, "CartPole-v1") > 400


class Lure(gym.Env):
    """A higher action usually pays a little more, and on one seed in four costs much."""

    observation_space, action_space = UNIT, UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([1]), {}

    def step(self, action):
        price = 1 if self.np_random.random() < 0.75 else -9
        return np.float32([1]), price * max(float(action[0]), 0), True, False, {}


def test_a_warm_start_that_lucky_duels_led_downhill_goes_back():
    assert theta(PSSVF(Law(gain=0.0), Lure(), seed=0, n_episodes=6).learn(200))[0] < 0.05


def run(standings, role, policy, total, length, done=True):
    for _ in range(4):
        standings.enter(trial := Trial(Group(0, [role], 0.5, False), 0), policy)
        standings.report(trial, total, length, done)


@pytest.mark.parametrize(
    "total, length, done, expected",
    [(20, 20, True, "old"), (30, 30, False, "old"), (100, 100, True, None), (150, 150, False, None)],
    ids=["worse", "untried", "as good", "outlasts all"],
)
def test_an_earlier_policy_returns_only_with_cause(total, length, done, expected):
    standings = Standings()
    run(standings, Role.CENTRE, "old", 100, 100)
    standings.advance(is_tried=False)
    run(standings, Role.PUBLISHED, "new", total, length, done)
    assert standings.close_call(8) == expected


def test_a_running_episode_is_charged_the_usual_cost_of_its_remaining_steps():
    standings = Standings()
    run(standings, Role.CENTRE, "old", -100, 100)
    standings.advance(is_tried=False)
    run(standings, Role.PUBLISHED, "new", -20, 10, done=False)
    assert standings.close_call(8) == "old"

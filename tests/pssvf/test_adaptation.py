"""The default search, on the kinds of task that a fixed noise and a fixed step fail."""

import io

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_pbvf import PSSVF
from sb3_pbvf.envs import LQR, Gamble, Pit, Plant
from sb3_pbvf.pssvf.adaptation import WIDEST_NOISE, Scales, after_duel, after_successes, rung_holds, rung_noise
from sb3_pbvf.pssvf.axes import Axes
from sb3_pbvf.pssvf.objective import ObjectiveTest
from tests.tasks import mean_return, small, theta
from tests.td.exact import RAW_LINEAR


@pytest.fixture(scope="module")
def trained_plant():
    return PSSVF("LinearPolicy", Plant(1000), seed=0).learn(40_000, log_interval=None)


def test_finds_the_scale_of_an_actuator_that_is_far_too_strong(trained_plant):
    fixed = PSSVF("LinearPolicy", Plant(1000), delta_std=0.5, seed=0).learn(10_000)
    assert mean_return(trained_plant, Plant(1000), 50) > -22 and mean_return(fixed, Plant(1000)) < -1000


def test_logs_the_noise_and_the_step(trained_plant):
    logged = trained_plant.logger.name_to_value
    assert 0 < logged["train/step_length"] < logged["train/delta_std"] < 0.002


def test_a_loaded_model_goes_on_with_what_it_has_measured(trained_plant):
    trained_plant.save(file := io.BytesIO())
    loaded = PSSVF.load(file, Plant(1000))
    assert loaded.search.scales == trained_plant.search.scales and not loaded.search.on_ladder
    np.testing.assert_array_equal(loaded.search.centre().theta, trained_plant.search.centre().theta)
    assert mean_return(loaded.learn(3000), Plant(1000), 50) > -22


@pytest.mark.parametrize("seed", range(3))
def test_does_no_harm_to_an_optimal_start(seed):
    model, best = PSSVF("LinearPolicy", LQR(), policy_kwargs=RAW_LINEAR, seed=seed), np.array([(1 - 5**0.5) / 2, 0])
    model.policy.load_from_vector(best)
    for _ in range(4):
        assert LQR.returns(theta(model.learn(1500))) > 1.005 * LQR.returns(best)


@pytest.mark.parametrize("usual, rare, should_gamble", [(1, -100, False), (-1, 100, True)])
def test_prefers_the_expected_outcome_to_the_usual_one(usual, rare, should_gamble):
    def gambles(seed):
        env = Gamble(usual, rare)
        return mean_return(PSSVF("LinearPolicy", env, seed=seed).learn(3000), env, 20) != 0

    assert sum(gambles(seed) == should_gamble for seed in range(3)) >= 2


@pytest.mark.parametrize("make, best", [(Pit, 14), (lambda: gym.make("FrozenLake-v1", is_slippery=False), 1)])
def test_gets_past_a_trap_and_finds_a_sparse_reward(make, best):
    model = PSSVF("MlpPolicy", make(), seed=103)
    assert any(mean_return(model.learn(5000), make(), 1) == best for _ in range(10))


def test_a_group_that_ends_late_does_not_undo_what_256_environments_have_learned():
    # On this seed, following such a group's centre leaves a policy worth 10.
    model = PSSVF("MlpPolicy", make_vec_env("CartPole-v1", 256, seed=104), seed=104).learn(100_000)
    assert mean_return(model, "CartPole-v1") > 400


def test_a_given_noise_is_left_as_it_is():
    model = small(PSSVF, delta_std=0.2).learn(1000, log_interval=None)
    assert model.logger.name_to_value["train/delta_std"] == 0.2 and not model.search.offset.any()


def test_the_ladder_descends_and_begins_again():
    noises = np.array([rung_noise(number) for number in range(30)]) / WIDEST_NOISE
    np.testing.assert_allclose(noises[:11], [1, 1, 1, *0.25 ** np.arange(1, 8), 1])
    assert noises.min() == 0.25**14


def test_a_rung_holds_when_its_best_gain_is_no_mere_luck():
    assert rung_holds([0], [1, -3]) and rung_holds([0], [0, 0])
    assert not rung_holds([0], [1, -300]) and not rung_holds([0], [5]) and not rung_holds([], [1, 2])


@pytest.mark.parametrize("start", [1e-5, 0.5])
def test_the_success_rule_settles_in_proportion_to_the_distance_from_the_optimum(start):
    rng, scales, centre = np.random.default_rng(0), Scales(noise=start), np.full(10, 0.002)
    for _ in range(400):
        rate = np.mean(np.square(centre + scales.noise * rng.normal(size=(4, 10))).sum(1) <= centre @ centre)
        scales = after_successes(scales, rate, scales.noise)
    assert 0.0005 < scales.noise < 0.004


def test_duels_shorten_the_step_unless_the_centre_mostly_wins():
    def step_after(outcomes):
        scales = Scales(step=1.0)
        for centre_won in outcomes * 20:
            scales = after_duel(scales, centre_won)
        return scales.step

    assert step_after([False]) < step_after([True, False]) < 1 < step_after([True, True, False])


@pytest.mark.parametrize("rare, is_raw", [(-100, True), (-2, False)])
def test_raw_returns_take_over_only_where_ranks_mislead(rare, is_raw):
    rng, test = np.random.default_rng(0), ObjectiveTest()
    for _ in range(300):
        # Ranks pick the gamble, and raw returns the safe action.
        test.add(np.eye(2), np.array([rare if rng.random() < 0.1 else 1, 0.0]), np.zeros(2))
    assert bool(test.is_raw) == is_raw


@pytest.mark.parametrize("env_id, gain", [("Pendulum-v1", 2.4), ("CartPole-v1", 1.8), ("Acrobot-v1", 1.4)])
def test_few_inputs_get_a_less_linear_network_which_is_saved(env_id, gain):
    PSSVF("MlpPolicy", env_id).save(file := io.BytesIO())
    assert PSSVF.load(file).policy.init_gain == pytest.approx(gain)
    assert PSSVF("MlpPolicy", env_id, policy_kwargs={"init_gain": 1}).policy.init_gain == 1


@pytest.mark.parametrize("delta_std, is_read", [(0.5, False), (0.1, True)])
def test_visits_are_read_only_under_narrow_noise(delta_std, is_read):
    assert (small(PSSVF, delta_std=delta_std).learn(500).critic.process.visits is not None) == is_read


def test_a_module_s_parameters_each_find_their_own_noise():
    axes, reach = Axes(np.full(2, 0.01)), [1e-4, 0.1]
    for _ in range(30):
        # Episodes that run side by side report on one size, which must count once.
        axis, size = axes.next_axis()
        for _ in range(3):
            axes = axes.after({(axis, size): size < reach[axis]})
    np.testing.assert_allclose(np.log(axes.sizes), np.log(reach), atol=0.6)

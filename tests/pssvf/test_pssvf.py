import io

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_pbvf import PSSVF
from sb3_pbvf.envs import LQR
from sb3_pbvf.pssvf.episodes import Episode, EpisodeMemory
from tests.tasks import Cue, OnStep, mean_return, skill, small, theta
from tests.td.exact import RAW_LINEAR

GOLDEN = (1 + 5**0.5) / 2


def test_lqr_agrees_with_the_riccati_equation():
    assert LQR.returns(np.array([1 - GOLDEN, 0])) == pytest.approx(-GOLDEN)
    model = PSSVF("LinearPolicy", LQR(), delta_std=2.0, policy_kwargs=RAW_LINEAR, seed=0).learn(1000)
    data = model.recorded_episodes()
    np.testing.assert_allclose(data["returns"], LQR.returns(data["theta"].astype(float)), rtol=1e-2)


@pytest.mark.parametrize("seed", range(3))
def test_finds_the_optimum_of_lqr(seed):
    def shrinking(left):
        """Under noise that stays, the best policy is one that resists the noise."""
        return 0.35 * 0.05 ** (1 - left)

    model = PSSVF("LinearPolicy", LQR(), delta_std=shrinking, policy_kwargs=RAW_LINEAR, seed=seed).learn(30_000)
    np.testing.assert_allclose(theta(model), [1 - GOLDEN, 0], atol=0.03)
    assert LQR.returns(theta(model)) > -1.01 * GOLDEN


@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy"])
def test_solves_cartpole(policy):
    returns = [mean_return(PSSVF(policy, "CartPole-v1", seed=seed).learn(20_000), "CartPole-v1") for seed in range(3)]
    assert np.median(returns) > 475


def test_solves_cartpole_in_chunks():
    model = PSSVF("MlpPolicy", "CartPole-v1", seed=0)
    for _ in range(20):
        model.learn(1000).save(file := io.BytesIO())
        model = PSSVF.load(file, model.get_env())
    assert mean_return(model, "CartPole-v1") > 475


def test_paper_preset_solves_cartpole():
    assert mean_return(PSSVF.paper("LinearPolicy", "CartPole-v1", seed=0).learn(40_000), "CartPole-v1") > 475


@pytest.mark.parametrize("encoding", ["flat", "probing"])
@pytest.mark.parametrize("critic_type", ["gp", "neural"])
@pytest.mark.parametrize("stochastic", [False, True])
def test_every_critic_learns_and_predicts(critic_type, encoding, stochastic):
    kwargs = {"critic_type": critic_type, "encoding": encoding, "alive_bonus_offset": -3}
    model = small(PSSVF, policy_kwargs={"stochastic": stochastic, "log_std_init": -2}, **kwargs).learn(2000)
    model.save(file := io.BytesIO())
    model = PSSVF.load(file, Cue()).learn(3000, log_interval=None)
    assert skill(model) > 0.85
    logged = model.logger.name_to_value
    assert logged["train/predicted_value"] == pytest.approx(10 * skill(model), abs=1)
    assert logged["train/prediction_error"] < 1


def test_predictions_are_scored_before_the_critic_sees_the_episode():
    """An interpolating critic would look perfect on pure noise if it were asked afterwards."""
    env = Cue()
    env.step = lambda action: (env._observe(), env.np_random.normal(), True, False, {})
    model = small(PSSVF, env, encoding="flat", critic_kwargs={"noise": 1e-4, "length_scale": 0.5}).learn(
        320, log_interval=None
    )
    assert model.logger.name_to_value["train/prediction_error"] > 0.4


def test_discount_and_offset():
    episode, rng = Episode(None, np.zeros((8, 1))), np.random.default_rng(0)
    for rewards in [1.0, 2.0], [4.0]:
        episode.extend(np.zeros((3, 1)), np.array(rewards), 0.5, rng)
    assert (episode.total, episode.duration, episode.length) == (3.0, 1.75, 3)
    assert (
        mean_return(PSSVF("LinearPolicy", "CartPole-v1", alive_bonus_offset=-2, seed=0).learn(2000), "CartPole-v1") < 11
    )


def test_equal_returns_leave_the_policy_where_it_is():
    env = Cue()
    env.step = lambda action: (env._observe(), 1.0, True, False, {})
    model = PSSVF("LinearPolicy", env, seed=0).learn(600)
    assert model._n_updates and not theta(model).any()


def starts_of(env, n_steps=1200, **kwargs):
    return PSSVF("LinearPolicy", env, **kwargs).learn(n_steps).recorded_episodes()["states"][:, 0, 0]


def short_pendulums(n_envs, seed=0, **kwargs):
    return make_vec_env("Pendulum-v1", n_envs, seed, env_kwargs={"max_episode_steps": 10}, **kwargs)


@pytest.mark.parametrize("n_envs", [1, 3, 8])
@pytest.mark.parametrize("group", [1, 2, 4])
def test_groups_of_episodes_share_a_start(n_envs, group):
    first = -(-n_envs // group) * group
    groups = starts_of(short_pendulums(n_envs), episodes_per_start=group, delta_std=0.5)[first : first + 112]
    groups = groups.reshape(-1, group)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == len(groups) == 112 // group


@pytest.mark.parametrize("n_envs", [1, 3, 8])
def test_the_unperturbed_policies_share_their_group_s_start(n_envs):
    data = PSSVF("LinearPolicy", short_pendulums(n_envs), seed=0).learn(1200).recorded_episodes()
    starts, groups = data["states"][2 * n_envs :, 0, 0], data["groups"][2 * n_envs :]
    numbers, sizes = np.unique(groups[groups >= 0], return_counts=True)
    assert sizes.max() == 6 and len(set(starts[groups >= 0])) == len(numbers) > 12
    assert all(len(set(starts[groups == number])) == 1 for number in numbers)


def test_the_environment_s_seed_decides_the_shared_starts():
    first, again, other = (starts_of(short_pendulums(1, seed), 200) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.isin(other, first).any()


def test_shared_starts_do_not_recur_in_later_calls():
    model = PSSVF("LinearPolicy", short_pendulums(1), seed=0).learn(160)
    model.get_env().reset()
    first, second = model.learn(160).recorded_episodes()["states"][:, 0, 0].reshape(2, -1)
    assert not np.isin(second, first).any()


def test_episodes_that_share_a_start_share_their_later_draws_too():
    cues = []
    small(PSSVF, delta_std=0.5).learn(120, OnStep(lambda callback: cues.append(callback.locals["obs_tensor"].item())))
    groups = np.reshape(cues[40:], (2, 4, 10))
    assert (groups == groups[:, :1]).all() and (groups[0] != groups[1]).any()


def test_an_environment_that_seeds_a_global_generator_is_seeded_once():
    class Legacy(Cue):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                seeds.append(seed)
                np.random.seed(seed)
            return super().reset(seed=seed)

    seeds = []
    PSSVF("LinearPolicy", Legacy()).learn(200)
    assert len(seeds) == 1


def test_another_kind_of_generator_is_left_alone():
    env = Cue()
    env.np_random = own = np.random.RandomState(0)
    env._observe = lambda: np.float32([env.np_random.randint(2)])
    env.cue = 0
    PSSVF("LinearPolicy", env).learn(100)
    assert env.np_random is own


@pytest.mark.parametrize("switch", ["favour_best", "read_starts", "read_visits"])
def test_the_process_s_switches_change_the_search_and_it_still_learns(switch):
    on, off = (small(PSSVF, delta_std=0.2, critic_kwargs={switch: value}).learn(3000) for value in (True, False))
    assert skill(off) > 0.85 and not np.allclose(theta(on), theta(off))


def test_an_episode_keeps_its_start():
    episode, rng = Episode(None, np.zeros((8, 1))), np.random.default_rng(0)
    for first in range(7, 100, 3):
        episode.extend(first + np.arange(4.0)[:, None], np.zeros(3), 1.0, rng)
    assert episode.states[0] == 7 and episode.states[1:].mean() > 20


@pytest.mark.parametrize("bias_warmup, early_share", [(300, 0.1), (0, 1.0)])
def test_the_biases_noise_warms_up(bias_warmup, early_share):
    model = PSSVF("LinearPolicy", Cue(length=1), learning_rate=0, bias_warmup=bias_warmup, seed=0).learn(500)
    thetas = model.recorded_episodes()["theta"]
    for part, share in (thetas[:90], early_share), (thetas[320:], 1.0):
        weights, biases = model.policy.network.views(part).layers[0]
        assert biases.std() / weights.std() == pytest.approx(share, rel=0.35)


def test_memory_keeps_the_window_and_an_even_history():
    memory = EpisodeMemory(None, capacity=50, window=10, gamma=1)
    for number in range(2000):
        memory.extend([Episode(None, None, total=number)])
    assert len(memory) == 50 and [episode.total for episode in memory.recent()] == list(range(1990, 2000))
    assert memory.numbers[0] == 0 and np.diff(memory.numbers).max() < 2.1 * 2000 / 40


def test_checkpoints_level_off():
    model, sizes = small(PSSVF, Cue(length=1), buffer_size=100, window=50), []
    for _ in range(2):
        model.learn(500).save(file := io.BytesIO())
        sizes.append(file.tell())
    assert sizes[1] == pytest.approx(sizes[0], rel=0.02)

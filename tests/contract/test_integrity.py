"""Nothing corrupts a model: not an interrupt, a copy, its own statistics, or a rare observation."""

import copy
import io
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_pbvf import PAVF, PSSVF, MlpPolicy
from sb3_pbvf.policies.actor import Actor
from tests.contract.test_spaces import Shifted
from tests.tasks import BUDGET, TD, UNIT, Cue, OnStep, cues, mean_return, skill, small, theta


def interrupt_at(line, call):
    """Raise KeyboardInterrupt before that line of the package's code. Give the number of lines that ran."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        if "sb3_pbvf" not in frame.f_globals.get("__name__", ""):
            return None
        count += event == "line"
        if count == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return count


def weights(model):
    return {name: state for name, state in model.get_parameters().items() if name != "policy"} | {"": theta(model)}


def is_equal(first, second):
    try:
        th.testing.assert_close(first, second, rtol=0, atol=0)
    except AssertionError, ValueError:
        return False
    return True


def test_an_interrupted_update_is_whole_or_undone(algorithm):
    kwargs = {"gradient_steps": 3, "buffer_size": 120} if algorithm in TD else {}
    start = small(algorithm, **kwargs).learn(195)
    while algorithm is PSSVF and copy.deepcopy(start).learn(5)._n_updates < 4:
        start.learn(5)
    whole = copy.deepcopy(start)
    n_lines = interrupt_at(-1, lambda: whole.learn(5))
    assert whole._n_updates == start._n_updates + 1
    for line in np.random.default_rng(0).integers(1, n_lines, 25):
        model = copy.deepcopy(start)
        interrupt_at(line, lambda model=model: model.learn(5))
        assert is_equal(weights(model), weights(start)) or is_equal(weights(model), weights(whole)), line
        model.save(file := io.BytesIO())
        assert np.isfinite(theta(algorithm.load(file, Cue()).learn(50))).all()


def test_an_interrupted_store_leaves_the_buffer_whole():
    start = small(PAVF, buffer_size=25, gradient_steps=0, resample_freq=None).learn(39)
    whole = copy.deepcopy(start)
    for line in range(1, interrupt_at(-1, lambda: whole.learn(1)), 4):
        model = copy.deepcopy(start)
        interrupt_at(line, lambda model=model: model.learn(1))
        for part in lambda own: own.policy.normalizer.state_dict(), lambda own: own.experience.export()["next_obs"]:
            assert is_equal(part(model), part(start)) or is_equal(part(model), part(whole)), line
        model.experience.check(model.experience.export())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize(
    "make_env",
    [lambda: gym.make("Pendulum-v1", max_episode_steps=10), lambda: VecFrameStack(VecNormalize(cues(2)), 2)],
    ids=["one", "wrapped"],
)
def test_a_copy_goes_on_exactly_as_its_original(algorithm, duplicate, make_env):
    model = small(algorithm, make_env(), verbose=1).learn(214)
    twin = duplicate(model)
    assert np.array_equal(*(theta(own.learn(300, reset_num_timesteps=False)) for own in (twin, model)))
    assert twin.get_env().unwrapped is not model.get_env().unwrapped


@pytest.mark.parametrize("step", [163, 200])
def test_so_does_a_copy_made_by_a_callback(algorithm, step):
    copies = []
    model = small(algorithm).learn(
        400, OnStep(lambda c: (c.n_calls == step and copies.append(copy.deepcopy(c.model))) or None)
    )
    assert np.array_equal(theta(copies[0].learn(400 - step, reset_num_timesteps=False)), theta(model))


def test_a_copied_environment_that_lost_its_state_is_reset():
    class Rebuilt(Cue, gym.utils.EzPickle):
        def __init__(self):
            Cue.__init__(self)
            gym.utils.EzPickle.__init__(self)

    twin = copy.deepcopy(small(PSSVF, Rebuilt()).learn(25)).learn(30)
    assert twin.recorded_episodes()["lengths"].tolist() == [10] * 5


KELVINS = spaces.Box(np.float32([349, -300]), np.float32([351, 300]))


@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy"])
@pytest.mark.parametrize("n_steps, in_place", [(0, False), (0, True), (45, False), (45, True)])
def test_weights_that_a_user_sets_keep_their_behaviour(algorithm, policy, n_steps, in_place):
    model = small(algorithm, Cue(KELVINS), policy, learning_rate=0.0)
    if n_steps:
        model.learn(n_steps)
    size = 0.3 if n_steps else 0.002 if policy == "LinearPolicy" else 0.02
    gains = np.random.default_rng(0).normal(0, size, len(theta(model)))
    if in_place:
        model.policy.theta.data[:] = th.tensor(gains)
    else:
        model.policy.load_from_vector(gains)
    obs = np.float32([[349, -300], [350, 0], [351, 300], [349.5, 100]] + [[300, 0]] * (not n_steps))
    before = model.predict(obs, deterministic=True)[0]
    model.save(file := io.BytesIO())
    model = algorithm.load(file, Cue(KELVINS)).learn(400)
    np.testing.assert_allclose(model.predict(obs, deterministic=True)[0], before, atol=1e-4)
    assert np.ptp(before) > 1e-3 and model.policy.normalizer.scale[1] == pytest.approx(1 / 300, rel=0.1)


def test_with_an_extractor_they_keep_their_statistics():
    policy = MlpPolicy(KELVINS, UNIT, features_extractor_class=Shifted)
    policy.load_from_vector(np.ones(policy.network.size))
    policy.observe(np.float32([[349, 0], [351, 5]]))
    assert not policy.normalizer.mean.any()


class WithExtra(gym.ObservationWrapper):
    """Appends an irrelevant input, which is a function of the number of observations so far."""

    def __init__(self, env, extra):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] + 1,), np.float64)
        self.extra, self.count = extra, 0

    def observation(self, obs):
        self.count += 1
        return np.append(obs, self.extra(self.count))


EXTRAS = {
    "once": lambda count: float(count == 333),
    "at first": lambda count: float(count == 1),
    "never": lambda count: 0.0,
    "jitter": lambda count: 1e-6 * np.sin(count**2),
    "jitter, and once": lambda count: 1e-6 * np.sin(count**2) + (count == 333),
}


@pytest.mark.parametrize("name", ["once", "jitter"])
def test_a_rare_value_does_not_swamp_a_policy(algorithm, name):
    model = small(algorithm, WithExtra(Cue(), EXTRAS[name])).learn(BUDGET[algorithm])
    wrong, right = model.predict(np.array([[-1.0, 1], [1, 1]]), deterministic=True)[0][:, 0]
    assert (right - wrong) / 4 + 0.5 > 0.85


def test_cartpole_stays_up_under_a_flag_that_training_saw_once():
    model = PSSVF("LinearPolicy", WithExtra(gym.make("CartPole-v1"), EXTRAS["once"]), seed=0).learn(15_000)
    assert mean_return(model, WithExtra(gym.make("CartPole-v1"), lambda _: 1.0)) > 475


def normalizer_after(values, batch_size=50):
    normalizer = MlpPolicy(spaces.Box(-np.inf, np.inf, (1,), np.float64), UNIT).normalizer
    for batch in np.array_split(np.array(values)[:, None], len(values) // batch_size):
        normalizer.observe(batch)
    return lambda value: abs(normalizer(th.tensor([value], dtype=th.float64)).item())


@pytest.mark.parametrize("size", [1e-4, 1, 1e6])
@pytest.mark.parametrize("name", EXTRAS)
def test_a_rare_value_reads_as_a_small_one(name, size):
    assert normalizer_after([size * EXTRAS[name](count) for count in range(1, 20_000)])(size) < 0.2


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
@pytest.mark.parametrize("at", [3, 2000])
def test_a_glitch_does_not_hide_a_signal(size, at):
    values = size * np.random.default_rng(0).normal(size=10_000)
    values[at] = 1e6 * size
    read = normalizer_after(values)
    assert read(size) == pytest.approx(1, abs=0.2) and (read(100 * size), read(1e6 * size)) == (10, 0)


def test_an_uncommon_signal_and_a_new_regime_still_count():
    assert normalizer_after(np.arange(10_000) % 100 == 0)(1) == pytest.approx(0.5, abs=0.1)
    noise = np.random.default_rng(0).normal(size=2000)
    assert normalizer_after(noise * np.repeat([1e-6, 1], 1000))(1) == pytest.approx(2**0.5, abs=0.1)


def test_tiny_signals_are_learned(algorithm):
    env = Cue(spaces.Box(1 - 1e-6, 1 + 1e-6, (1,), np.float64))
    assert skill(small(algorithm, env).learn(BUDGET[algorithm]), env) > 0.85


@pytest.mark.parametrize("n_envs", [1, 2])
def test_rollouts_read_unusual_values_as_predict_does(n_envs):
    policy, rng = MlpPolicy(spaces.Box(-np.inf, np.inf, (2,)), UNIT, net_arch=[]), np.random.default_rng(0)
    policy.observe(rng.normal(size=(500, 2)) * [1, 0])
    policy.theta.data.fill_(0.05)
    actor = Actor(policy.network, n_envs, rng)
    actor.assign(0, policy.snapshot())
    for obs in [1.0, 0], [1.0, 3], [50.0, 0], [1e5, 0]:
        assert actor.act(np.array([obs] * n_envs))[0] == pytest.approx(policy.predict(np.array(obs))[0], abs=1e-6)

"""Training sees any environment as it is, and never learns nothing in silence."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize

from sb3_pbvf import PSSVF, REINFORCE
from tests.common.test_collector import Lottery, spy_on_segments
from tests.tasks import BUDGET, TD, UNIT, Cue, OnStep, cues, skill, small, theta


class Draws(gym.Env):
    """Shows a fresh random number at the reset and at each of three steps."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float64), UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(1), {}

    def step(self, action):
        self.time += 1
        return self.np_random.random(1), 0.0, self.time == 3, False, {}


def test_no_draw_repeats_within_an_episode(algorithm):
    model = small(algorithm, make_vec_env(Draws, 2))
    segments = spy_on_segments(model)
    model.learn(600)
    assert all(len(np.unique(segment.obs)) == len(segment.obs) for segment in segments)
    assert np.mean([segment.obs[-1] for segment in segments]) == pytest.approx(0.5, abs=0.1)


def test_blackjack_s_cards_stay_fair():
    class Cards(gym.Wrapper):
        def reset(self, **kwargs):
            self.is_first = True
            return super().reset(**kwargs)

        def step(self, action):
            result = super().step(1)
            if self.is_first:
                matches.append(self.unwrapped.player[2] == self.unwrapped.dealer[0])
            self.is_first = False
            return result

    matches = []
    PSSVF("LinearPolicy", FlattenObservation(Cards(gym.make("Blackjack-v1"))), seed=0, n_episodes=2000).learn(8000)
    assert np.mean(matches) == pytest.approx((9 + 4**2) / 13**2, abs=0.03)


def test_a_read_only_generator(algorithm):
    class Guarded(Cue):
        np_random = property(gym.Env.np_random.fget)

    assert np.array_equal(*(theta(small(algorithm, env).learn(200)) for env in (Guarded(), Cue())))


@pytest.mark.parametrize("force_reset", [True, False])
def test_set_env_takes_effect(algorithm, force_reset):
    model = small(algorithm, old := Cue()).learn(205)
    state = old.np_random.bit_generator.state
    model.set_env(new := Cue(), force_reset)
    model.learn(100, reset_num_timesteps=False)
    assert (old.n_steps, new.n_steps) == (205, 100) and old.np_random.bit_generator.state == state


def test_so_it_does_in_a_callback(algorithm):
    model, new = small(algorithm, old := Cue()), Cue()
    model.learn(300, OnStep(lambda callback: model.set_env(new) if callback.n_calls == 55 else None))
    assert (old.n_steps, new.n_steps) == (55, 245)


def test_an_update_that_a_stop_puts_off_is_made_by_the_next_call(algorithm):
    model = small(algorithm)
    for _ in range(40):
        model.learn(1000, OnStep(lambda callback: not callback.locals["dones"][0]))
    assert model.learn(0)._n_updates == small(algorithm).learn(400)._n_updates > 0


def test_seeding_between_calls_takes_effect(algorithm):
    model, seen = small(algorithm, Draws()), []
    for _ in range(2):
        model.get_env().seed(5)
        model.learn(2, OnStep(lambda callback: seen.append(callback.locals["new_obs"].item())))
    assert seen[:2] == seen[2:]


def test_calls_shorter_than_an_episode_learn(algorithm):
    model = small(algorithm, env := Monitor(Cue(), allow_early_resets=False))
    for _ in range(BUDGET[algorithm] // 7):
        model.learn(7)
    assert skill(model) > 0.85 and set(env.get_episode_lengths()) == {10}


def test_so_do_they_in_a_vec_env_that_never_clears_its_seeds(algorithm):
    class ThirdParty(DummyVecEnv):
        def _reset_seeds(self):
            pass

    model = small(algorithm, ThirdParty([Cue]))
    for _ in range(40):
        model.learn(7)
    assert model.get_env().envs[0].time == 0 and model._n_updates


def test_one_long_episode_does_not_hold_up_the_rest():
    env = DummyVecEnv([lambda: Cue(length=None), *[Cue] * 31])
    assert small(PSSVF, env).learn(32 * 60)._n_updates >= 3


def test_many_environments_learn_before_their_first_round_ends(algorithm):
    # PSSVF's policy takes over what the search has found only once that has run, and REINFORCE first sizes its noise.
    n_steps = 64 * (20 if algorithm in TD else 50)
    assert theta(small(algorithm, cues(64)).learn(n_steps))[-2] != theta(small(algorithm))[-2]


def test_a_run_without_an_update_says_so(algorithm):
    model = small(algorithm, Cue(length=None), **{"learning_starts": 10**4} if algorithm in TD else {})
    with pytest.warns(UserWarning, match="made no update"):
        for _ in range(10):
            model.learn(200)


class Clock(gym.Env):
    """Shows its episode's number and the time, for ten steps."""

    observation_space, action_space, episode = spaces.Box(0, np.inf, (2,)), UNIT, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return np.float32([self.episode, 0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.episode, self.time]), 1.0, False, self.time == 10, {}


def check_whole(model, segments):
    assert all((np.diff(segment.obs, axis=0) == [0, 1]).all() for segment in segments)
    assert all(segment.first == (segment.obs[0, 1] == 0) for segment in segments)
    if isinstance(model, PSSVF):
        assert set(model.recorded_episodes()["returns"]) == {10}
    assert model._n_updates


@pytest.mark.parametrize("how", ["bare", "vectorised", "subprocess"])
@pytest.mark.parametrize("when", ["in a callback", "between calls"])
def test_evaluating_on_the_training_environment_joins_no_episodes(algorithm, how, when):
    env = Clock() if how == "bare" else DummyVecEnv([Clock]) if how == "vectorised" else SubprocVecEnv([Clock], "fork")
    model = small(algorithm, env)
    segments = spy_on_segments(model)
    if when == "in a callback":
        model.learn(300, OnStep(lambda c: c.n_calls % 25 or evaluate_policy(model, env, 1, warn=False)))
    for _ in range(12 * (when == "between calls")):
        evaluate_policy(model.learn(25, reset_num_timesteps=False), env, 1, warn=False)
    env.close()
    check_whole(model, segments)
    assert sum(len(segment.rewards) for segment in segments) == 300


def test_two_models_can_take_turns_on_one_environment(algorithm):
    env = Clock()
    first, second = small(algorithm, env), small(algorithm, env)
    segments = spy_on_segments(first)
    for _ in range(10):
        first.learn(25)
        second.learn(3)
    check_whole(first, segments)


def test_load_can_go_on_in_the_middle_of_an_episode(algorithm):
    env = DummyVecEnv([lambda: Monitor(Clock(), allow_early_resets=False)])
    small(algorithm, env).learn(25).save(file := io.BytesIO())
    model = algorithm.load(file, env, force_reset=False)
    segments = spy_on_segments(model)
    model.learn(200, reset_num_timesteps=False)
    assert segments[0].obs[0].tolist() == [3, 5]
    check_whole(model, segments)


def test_no_episode_is_cut_unseen(algorithm):
    env, ended = make_vec_env(Lottery, 4, seed=0, monitor_kwargs={"allow_early_resets": False}), []
    model = small(algorithm, env).learn(1000, OnStep(lambda callback: ended.append(callback.locals["dones"].sum())))
    assert sum(ended) == sum(map(len, env.env_method("get_episode_lengths"))) and model._n_updates > 1


class Forgetful(VecEnvWrapper):
    """As third-party VecEnvs are: it reports no final observation, and perhaps no time limit."""

    def __init__(self, venv, dropped):
        super().__init__(venv)
        self.dropped = dropped

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        *rest, infos = self.venv.step_wait()
        return *rest, [{key: value for key, value in info.items() if key not in self.dropped} for info in infos]


@pytest.mark.parametrize("dropped", [["terminal_observation"], ["terminal_observation", "TimeLimit.truncated"]])
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_no_final_observation(algorithm, dropped):
    model = small(algorithm, Forgetful(DummyVecEnv([Clock]), dropped)).learn(200)
    if algorithm in TD:
        data = model.experience.export()
        bootstraps = ~data["terminated"]
        assert ((data["next_obs"] - data["obs"])[bootstraps] == [0, 1]).all() and bootstraps.sum() == 180
    assert skill(small(algorithm, Forgetful(cues(1), dropped)).learn(BUDGET[algorithm])) > 0.85


class Vanishing(Cue):
    def __init__(self, final, observation_space=UNIT):
        super().__init__(observation_space)
        self.final = final

    def step(self, action):
        obs, reward, _, done, info = super().step(action)
        return self.final if done else obs, reward, done, False, info


@pytest.mark.parametrize(
    "space, final",
    [
        (UNIT, np.float32([np.nan])),
        (spaces.Discrete(2), None),
        (spaces.Dict(a=spaces.Box(0, 1, (1,), bool), b=spaces.MultiBinary(1)), {"a": None, "b": None}),
    ],
    ids=["nan", "none", "dict"],
)
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_a_termination_needs_no_observation(algorithm, space, final):
    model = small(algorithm, Vanishing(final, space), "auto", policy_kwargs={"net_arch": [16]})
    assert skill(model.learn(BUDGET[algorithm]), Cue(space)) > 0.8


def test_vec_normalize_on_an_integer_box(algorithm):
    model, seen = (
        small(algorithm, VecNormalize(cues(1, env_kwargs={"observation_space": spaces.Box(0, 9, (1,), int)}))),
        [],
    )
    segments = spy_on_segments(model)
    model.learn(200, OnStep(lambda callback: seen.append(callback.locals["obs_tensor"].item())))
    assert np.concatenate([segment.obs[:-1, 0] for segment in segments]).tolist() == seen and seen[-1] % 1


def test_a_callback_sees_what_each_action_answered(algorithm):
    def check(callback):
        answered, reward = callback.locals["obs_tensor"].item(), callback.locals["rewards"][0]
        assert answered == callback.model._last_obs.item()
        assert reward == pytest.approx(1 - abs(callback.locals["actions"].item() - answered) / 2, abs=1e-6)

    assert small(algorithm).learn(150, OnStep(check)).num_timesteps == 150


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize], ids=["plain", "normalised"])
def test_a_callback_s_edits_of_the_rewards_are_stored(algorithm, wrap):
    def negate(callback):
        callback.locals["rewards"] *= -1

    model = small(algorithm, wrap(DummyVecEnv([Clock])))
    segments = spy_on_segments(model)
    model.learn(60, OnStep(negate))
    # The first normalised rewards are clipped.
    np.testing.assert_allclose(np.concatenate([segment.rewards for segment in segments])[5:], -1, rtol=1e-5)


def test_net_arch_as_sb3_gives_it(algorithm):
    key, neural = "vf" if algorithm is REINFORCE else "qf", {} if algorithm is REINFORCE else {"critic_type": "neural"}
    for widths in [7, 9], []:
        model = algorithm("MlpPolicy", Cue(), policy_kwargs={"net_arch": {"pi": [5], key: widths}}, **neural)
        critic = model.state_value.network if algorithm is REINFORCE else model.critic.network
        assert model.policy.net_arch == [5] and len(theta(model)) in (16, 17)
        assert not widths or (critic.theta_path.out_features, critic.last.in_features) == (7, 9)
        assert model.learn(500)._n_updates
        if algorithm in TD:
            model = small(algorithm, policy_kwargs={"net_arch": {"qf": widths}}, critic_kwargs=None).learn(150)
            assert all([own.out_features for own in part.hidden] == widths for part in model.critic.online.all)
    assert small(algorithm, policy_kwargs={"net_arch": [{"pi": [3]}]}).policy.net_arch == [3]


def test_an_assigned_schedule_is_followed_and_saved(algorithm):
    model = small(algorithm)
    model.lr_schedule = lambda _: 0.0
    model.save(file := io.BytesIO())
    for own in model, algorithm.load(file, Cue()):
        assert np.array_equal(theta(own), theta(own.learn(300))) and own._n_updates


@pytest.mark.parametrize("algorithm", TD)
@pytest.mark.parametrize("train_freq", [(3, "episode"), TrainFreq(3, TrainFrequencyUnit.EPISODE)])
def test_train_freq_in_episodes(algorithm, train_freq):
    small(algorithm, train_freq=train_freq, learning_starts=0, gradient_steps=-1).save(file := io.BytesIO())
    model = algorithm.load(file, Cue()).learn(100)
    assert (model._n_updates, model._n_critic_steps) == (3, 90)

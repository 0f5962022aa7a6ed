"""``estimate_value``, ``zero_shot`` and ``learn_offline``, for every algorithm with a parameter-based critic."""

import copy
import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_pbvf import PAVF, PSSVF, PSVF
from sb3_pbvf.plots import PathRecorder, plot_landscape, plot_predictions, plot_probing_states
from tests.contract.test_checkpoints import SAVED
from tests.tasks import BUDGET, TD, UNIT, Cue, skill, small, theta


@pytest.fixture(scope="module", params=[PSSVF, *TD], ids=lambda cls: cls.__name__)
def teacher(request):
    """Trained, saved and loaded without an environment."""
    small(request.param, Cue(reward_scale=100)).learn(BUDGET[request.param]).save(file := io.BytesIO())
    return request.param.load(file)


class Rule:
    """A policy of no library at all."""

    def __init__(self, gain):
        self.gain = gain

    def predict(self, obs, deterministic):
        return self.gain * obs, None


def test_estimates_are_in_reward_units_for_any_kind_of_policy(teacher):
    horizon = 10 if isinstance(teacher, PSSVF) else 1 / (1 - teacher.gamma)
    own = teacher.estimate_value(teacher)
    assert own == pytest.approx(100 * horizon * skill(teacher), rel=0.2)
    np.testing.assert_allclose(teacher.estimate_value([teacher.policy, theta(teacher)]), own.repeat(2), rtol=1e-5)
    np.testing.assert_allclose(teacher.estimate_value(np.stack([theta(teacher)] * 3)), own.repeat(3), rtol=1e-4)
    untrained = [PPO("MlpPolicy", Cue(), seed=0), small(type(teacher), policy="LinearPolicy")]
    values = teacher.estimate_value([Rule(0.95), Rule(0.5), *untrained])
    assert values[0] > values[1] > max(values[2:])


def test_zero_shot_learns_from_the_critic_alone(teacher):
    before = copy.deepcopy(teacher.get_parameters())
    student = teacher.zero_shot({"net_arch": []}, seed=3)
    assert type(student) is type(teacher) and student.policy.network.is_linear and student.num_timesteps == 0
    assert skill(student) > 0.9 * skill(teacher) > 0.75
    th.testing.assert_close(teacher.get_parameters(), before, rtol=0, atol=0)
    student.save(file := io.BytesIO())
    assert skill(type(student).load(file, Cue()).learn(200)) > 0.7


@pytest.mark.parametrize("algorithm", [PSSVF, *TD])
def test_the_student_of_a_subclass_has_all_its_settings(algorithm):
    class Mine(algorithm):
        def __init__(self, policy, env, note=None, **kwargs):
            self.note = note
            super().__init__(policy, env, **kwargs)

    student = Mine("LinearPolicy", Cue(), note="kept", gamma=0.5, n_probes=5).learn(550).zero_shot(n_steps=1)
    assert (type(student), student.note, student.gamma, student.n_probes) == (Mine, "kept", 0.5, 5)
    assert student._n_updates == student.num_timesteps == 0 and not student.stored_policies()


def test_the_student_owes_nothing_to_the_teachers_weights(teacher):
    first, weights = teacher.zero_shot(n_steps=20), theta(teacher)
    teacher.policy.load_from_vector(np.zeros_like(weights))
    second = teacher.zero_shot(n_steps=20)
    teacher.policy.load_from_vector(weights)
    assert np.array_equal(theta(first), theta(second))


@pytest.mark.parametrize("algorithm", [PSSVF, *TD])
def test_offline_learning_takes_no_step(algorithm, tmp_path):
    # A temporal-difference policy stays near the data's actions, so those must be spread wide.
    recording, n_steps = ({"delta_std": 2.0, "gradient_steps": 0}, 250) if algorithm in TD else ({}, None)
    small(algorithm, learning_rate=0.0, **recording).learn(1500).save_replay_buffer(tmp_path / "data")
    model = small(algorithm, env := Cue(), seed=1).learn_offline(tmp_path / "data.pkl", n_steps)
    assert skill(model) > 0.75 and env.n_steps == 0
    assert skill(model.learn(300)) > 0.7


@pytest.mark.parametrize("algorithm", [PSSVF, PAVF])
def test_asking_does_not_change_training(algorithm):
    asked, other = (small(algorithm).learn(300) for _ in range(2))
    asked.estimate_value(asked)
    asked.zero_shot(n_steps=2)
    assert np.array_equal(*(theta(model.learn(300, reset_num_timesteps=False)) for model in (asked, other)))


def test_bad_questions_are_named(teacher):
    nan, other_env = np.full_like(theta(teacher), np.nan), PPO("MlpPolicy", "CartPole-v1")
    for policies, cause in (
        (np.zeros((2, 5)), "shape"),
        ([], "shape"),
        (nan, "NaN"),
        ("text", "numbers"),
        (other_env, "space"),
    ):
        with pytest.raises(ValueError, match=cause):
            teacher.estimate_value(policies)
    with pytest.raises(ValueError, match="action"):
        teacher.estimate_value(teacher, np.zeros((2, 1)), np.zeros(3))
    with pytest.raises(ValueError, match="teacher's"):
        teacher.zero_shot({"squash_output": False})
    with pytest.raises(ValueError, match="call `learn`"):
        small(type(teacher)).zero_shot()
    flat = small(type(teacher), encoding="flat").learn(200)
    for ask in lambda: flat.estimate_value(Rule(1)), lambda: flat.zero_shot({"net_arch": []}):
        with pytest.raises(ValueError, match='encoding="probing"'):
            ask()


@pytest.mark.parametrize("algorithm", [PSSVF, PSVF])
def test_foreign_policies_with_discrete_spaces(algorithm):
    class Table:
        def __init__(self, flip):
            self.flip = flip

        def predict(self, obs, deterministic):
            return 5 + ((obs["cue"] - 3) ^ self.flip), None

    env = Cue(spaces.Dict({"cue": spaces.Discrete(2, start=3), "box": UNIT}), spaces.Discrete(2, start=5))
    good, bad = (
        small(algorithm, env, "MultiInputPolicy", delta_std=1.0).learn(1000).estimate_value([Table(0), Table(1)])
    )
    assert good > 2 * bad
    assert algorithm is PSVF or (good, bad) == pytest.approx((10, 0), abs=0.5)


def test_pictures(teacher):
    figure = plot_landscape(teacher, lambda thetas: thetas[:, 0], resolution=4)
    assert [axes.get_title() for axes in figure.axes[:2]] == ["True return", "Critic's estimate"]
    rules = [Rule(0.1), Rule(0.9)]
    drawn = plot_predictions(teacher, rules, [1, 2]).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, np.stack([[1, 2], teacher.estimate_value(rules)], 1))
    if type(teacher) in TD:
        with pytest.raises(ValueError, match="no probing states"):
            plot_probing_states(teacher)
        teacher = small(type(teacher), critic_type="neural").learn(100)
    figure = plot_probing_states(teacher)
    assert figure.axes[0].images[0].get_array().shape == (1, teacher.n_probes)
    figure.savefig(io.BytesIO())


def test_landscape_draws_the_path_in_theta():
    model = small(PSSVF, policy="LinearPolicy").learn(600, path := PathRecorder())
    lines = {line.get_label(): line.get_xydata() for line in plot_landscape(model, path=path).axes[0].lines}
    np.testing.assert_allclose(lines["Path"][[0, -1]], [[0, 0], theta(model)], atol=1e-6)
    assert len(lines["Policies that ran"]) == 60


def test_every_policy_in_a_mixed_list_gets_its_value(teacher):
    # More than are valued at once.
    thetas = np.outer(np.linspace(0, 1, 1500 if isinstance(teacher, PSSVF) else 20), theta(teacher))
    expected = np.concatenate([teacher.estimate_value(thetas), teacher.estimate_value(teacher)])
    np.testing.assert_allclose(teacher.estimate_value([thetas, teacher]), expected, rtol=1e-3)
    np.testing.assert_allclose(teacher.estimate_value([thetas[:2], thetas[2]]), expected[:3], rtol=1e-3)


def test_values_follow_a_changed_discount(teacher):
    teacher.save(file := io.BytesIO())
    model = type(teacher).load(file, gamma=0.8)
    # The ratio of the horizons: ten steps under PSSVF, and endless under the others.
    ratio = (1 - 0.8**10) / 0.2 / 10 if isinstance(model, PSSVF) else (1 - teacher.gamma) / 0.2
    model.save(file := io.BytesIO())
    for own in model, type(teacher).load(file):
        assert own.estimate_value(own) == pytest.approx(ratio * teacher.estimate_value(teacher), rel=0.1)
        assert np.array_equal(theta(own), theta(teacher))


def test_recorded_returns_follow_the_discount(tmp_path):
    model = PSSVF("LinearPolicy", "CartPole-v1", seed=0).learn(4000)
    model.save_replay_buffer(tmp_path / "buffer")
    other = PSSVF("LinearPolicy", "CartPole-v1", gamma=0.99)
    other.load_replay_buffer(tmp_path / "buffer")
    model.gamma = 0.99
    for data in model.recorded_episodes(), other.recorded_episodes():
        np.testing.assert_allclose(data["returns"], 100 * (1 - 0.99 ** data["lengths"]), rtol=1e-6)
    assert model.estimate_value(model) < 100 < data["lengths"].max()


def test_returns_without_their_rewards_are_never_used_under_another_discount():
    path = SAVED / "format-1/PSSVF"
    model = PSSVF.load(path, Cue(), gamma=0.5)
    with pytest.raises(ValueError, match="too few episodes"):
        model.estimate_value(model)
    with pytest.raises(ValueError, match=r"not discounted by 0\.5"):
        model.load_replay_buffer(path)
    assert model.learn(300).recorded_episodes()["returns"].max() < 2

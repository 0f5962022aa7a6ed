import numpy as np
import pytest
from scipy.stats import spearmanr

from sb3_pbvf import PSSVF
from sb3_pbvf.envs import LQR
from tests.tasks import mean_return, theta


def lqr_model(**kwargs):
    return PSSVF("LinearPolicy", LQR(), policy_kwargs=LQR.POLICY_KWARGS, seed=0, **kwargs)


def random_policies(n, seed=0):
    thetas = np.random.default_rng(seed).normal([-0.3, 0], 0.5, (n, 2))
    return thetas, LQR.returns(thetas)


def test_ranks_unseen_policies_and_knows_where_it_is_unsure():
    model, (thetas, returns) = lqr_model(bias_warmup=0).learn(10_000), random_policies(100)
    assert spearmanr(model.estimate_value(thetas), returns).statistic > 0.9
    values, stds = model.estimate_value([[-0.6, 0.1], [5, 5]], return_std=True)
    assert values[0] == pytest.approx(LQR.returns(np.array([-0.6, 0.1])), rel=0.2) and stds[1] > 10 * stds[0]


def test_remembers_policies_that_left_the_window():
    model = lqr_model(window=20, buffer_size=150)
    model.policy.load_from_vector([0.5, 1.0])
    model.learn(20_000)
    assert model.estimate_value([0.5, 1.0])[0] == pytest.approx(LQR.returns(np.array([0.5, 1.0])), rel=0.25)


@pytest.mark.parametrize("kwargs", [{}, {"encoding": "flat"}, {"critic_type": "neural", "batch_size": 16}])
def test_offline_from_arrays_beats_the_data(kwargs):
    thetas, returns = random_policies(300)
    poor = returns < -4
    model = lqr_model(buffer_size=10, **kwargs).learn_offline((thetas[poor].tolist(), returns[poor].tolist()))
    assert len(model.memory) == poor.sum()
    assert LQR.returns(theta(model)) > (np.median(returns[poor]) if "critic_type" in kwargs else returns[poor].max())


def test_offline_cartpole_from_poor_policies(tmp_path):
    recorder = PSSVF("LinearPolicy", "CartPole-v1", learning_rate=0, delta_std=1, mirrored=False, seed=0).learn(20_000)
    data = recorder.recorded_episodes()
    np.savez(tmp_path / "poor.npz", **{name: values[data["returns"] < 100] for name, values in data.items()})
    assert mean_return(PSSVF("LinearPolicy", "CartPole-v1").learn_offline(tmp_path / "poor.npz"), "CartPole-v1") > 100


@pytest.mark.parametrize(
    "data, cause",
    [
        (np.zeros((3, 2)), r"\(theta, returns\)"),
        ({"thetas": np.zeros((3, 2)), "returns": np.zeros(3)}, "theta"),
        ((np.zeros((3, 4)), np.zeros(3)), r"`theta` must have the shape \(policies, 2\)"),
        (([[0, 1], [2]], [1, 2]), "array of numbers"),
        ((np.zeros((3, 2)), np.zeros(4)), "`returns` has the shape"),
        ((np.zeros((3, 2)), [1, np.nan, 2]), "NaN.*returns"),
        ((np.zeros((3, 2)), ["a", "b", "c"]), "must hold numbers"),
        ({"theta": np.zeros((3, 2)), "returns": np.zeros(3), "states": np.zeros((3, 5))}, "`states` has the shape"),
        ({"theta": np.zeros((3, 2)), "returns": np.zeros(3), "state": np.zeros((3, 5, 1))}, "Did you mean 'states'"),
        (None, "too few episodes"),
    ],
)
def test_malformed_data_is_named_and_not_kept(data, cause):
    model = lqr_model()
    with pytest.raises(ValueError, match=cause):
        model.learn_offline(data)
    assert not model.memory


def test_a_column_of_returns_is_as_good_as_a_row():
    thetas, returns = random_policies(50)
    assert np.array_equal(*(theta(lqr_model().learn_offline((thetas, own))) for own in (returns, returns[:, None])))

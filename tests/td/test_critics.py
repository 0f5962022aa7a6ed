"""Trained on a policy that stands still, the critics match the exact V and Q of policies that never ran."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_pbvf import PAVF, PSVF, StochasticPAVF
from sb3_pbvf.envs import LQR
from tests.tasks import BUDGET, TD, Cue, mean_return, skill, small, theta
from tests.td.exact import GAMMA, RAW_LINEAR, Chain, NoisyLQR, chain_values, lqr_q, lqr_v, random_tables


def trained(algorithm, env, centre, std, policy_kwargs, **kwargs):
    kwargs |= {"n_steps": 1, "resample_freq": 4, "scale_noise": False, "delta_std": std, "gradient_steps": 12}
    kwargs |= {
        "critic_learning_rate": lambda left: 5e-3 * left,
        "critic_kwargs": {"net_arch": [64, 64], "theta_decay": 0, "theta_gain": 1, "forecast_coef": 0, "soap": False},
    }
    kwargs |= {"learning_rate": 0.0, "policy_delay": 10**6, "batch_size": 128, "tau": 0.6, "target_update_interval": 4}
    model = algorithm("LinearPolicy", env, gamma=GAMMA, policy_kwargs=policy_kwargs, seed=0, **kwargs)
    model.policy.load_from_vector(centre)
    return model.learn(10_000), centre + 0.8 * std * np.random.default_rng(1).normal(size=(40, len(centre)))


def check(estimated, exact):
    """What is explained is how values differ between policies, at each state: a critic blind to theta would fail."""
    exact = th.stack(exact).numpy()
    assert np.mean((estimated - exact) ** 2) < 0.2 * exact.var(0).mean()


@pytest.mark.parametrize("encoding", ["flat", "probing"])
@pytest.mark.parametrize("algorithm", [PSVF, StochasticPAVF])
@pytest.mark.slow
def test_finite_mdp(algorithm, encoding):
    model, thetas = trained(
        algorithm, Chain(), np.zeros(8), 1.0, {"stochastic": True}, encoding=encoding, relabel_std=1.0
    )
    values, states = [chain_values(own) for own in th.tensor(thetas)], np.arange(3)
    check(model.estimate_value(thetas, states), [v for v, _ in values])
    if algorithm is StochasticPAVF:
        check(model.estimate_value(thetas, states, np.ones(3, int)), [q[:, 1] for _, q in values])


@pytest.mark.parametrize(
    "algorithm, relabel_std",
    [(PSVF, 0.2), (PSVF, None), (PAVF, 0.2), pytest.param(PAVF, None, marks=pytest.mark.slow), (StochasticPAVF, 0.2)],
)
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_lqr(algorithm, relabel_std):
    centre = np.array([-0.7, 0.0, -1.3][: 2 + (algorithm is StochasticPAVF)])
    model, thetas = trained(
        algorithm, gym.wrappers.TimeLimit(LQR(), 4), centre, 0.2, RAW_LINEAR, encoding="flat", relabel_std=relabel_std
    )
    states, actions = th.tensor([1.0, 0.3]), th.tensor([-0.7, -0.2])
    check(model.estimate_value(thetas, states[:, None].numpy()), [lqr_v(own, states) for own in th.tensor(thetas)])
    if algorithm is not PSVF:
        estimated = model.estimate_value(thetas, states[:, None].numpy(), actions.numpy())
        check(estimated, [lqr_q(own, states, actions) for own in th.tensor(thetas)])


@pytest.mark.parametrize("algorithm", TD)
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_the_default_critic_matches_the_exact_values(algorithm):
    """Only the problem is set: the policy, held still, and its discount. Each later step depends on the policy."""
    if algorithm is PAVF:
        env, centre = gym.wrappers.TimeLimit(LQR(), 4), np.array([-0.7, 0.0])
        kwargs, states = RAW_LINEAR, [[1.0], [0.3]]
    else:
        env, centre, kwargs, states = Chain(), np.zeros(8), {"stochastic": True}, np.arange(3)
    model = algorithm("LinearPolicy", env, learning_rate=0.0, gamma=GAMMA, policy_kwargs=kwargs, seed=0)
    model.policy.load_from_vector(centre)
    thetas = centre + 0.2 * np.random.default_rng(1).normal(size=(40, len(centre)))
    model.learn(5000)
    if algorithm is PSVF:
        check(model.estimate_value(thetas, states), [chain_values(own)[0] for own in th.tensor(thetas)])
    elif algorithm is PAVF:
        exact = [lqr_q(own, th.tensor([1.0, 0.3]), th.tensor([-0.7, -0.2])) for own in th.tensor(thetas)]
        check(model.estimate_value(thetas, states, [-0.7, -0.2]), exact)
    else:
        check(model.estimate_value(thetas, states, [1] * 3), [chain_values(own)[1][:, 1] for own in th.tensor(thetas)])


@pytest.mark.parametrize("algorithm", TD)
@pytest.mark.slow
def test_the_default_critic_matches_the_exact_values_under_noise(algorithm):
    centre, noise = np.array([-0.7, 0.0, -1.3][: 2 + (algorithm is StochasticPAVF)]), NoisyLQR.NOISE**2
    env = gym.wrappers.TimeLimit(NoisyLQR(), 4)
    model = algorithm("LinearPolicy", env, learning_rate=0.0, gamma=GAMMA, policy_kwargs=RAW_LINEAR, seed=0)
    model.policy.load_from_vector(centre)
    thetas = centre + 0.2 * np.random.default_rng(1).normal(size=(40, len(centre)))
    states, actions = th.tensor([1.0, 0.3]), th.tensor([-0.7, -0.2])
    values = model.learn(5000).estimate_value(thetas, states[:, None].numpy())
    check(values, [lqr_v(own, states, noise) for own in th.tensor(thetas)])
    if algorithm is not PSVF:
        values = model.estimate_value(thetas, states[:, None].numpy(), actions.numpy())
        check(values, [lqr_q(own, states, actions, noise) for own in th.tensor(thetas)])


@pytest.mark.parametrize("algorithm, seed", [(PSVF, 0), (StochasticPAVF, 1)])
@pytest.mark.slow
def test_the_default_critic_matches_the_exact_values_of_random_tables(algorithm, seed):
    tables, states = random_tables(seed), np.arange(3)
    kwargs = {"learning_rate": 0.0, "gamma": GAMMA, "policy_kwargs": {"stochastic": True}}
    model = algorithm("LinearPolicy", Chain(*tables), seed=0, **kwargs).learn(5000)
    thetas = np.random.default_rng(1).normal(size=(40, 8))
    exact = [chain_values(own, *tables) for own in th.tensor(thetas)]
    check(model.estimate_value(thetas, states), [v for v, _ in exact])
    if algorithm is StochasticPAVF:
        check(model.estimate_value(thetas, states, [1] * 3), [q[:, 1] for _, q in exact])


def test_the_neural_critic_forecasts_how_the_state_changes():
    model = PAVF("MlpPolicy", "Pendulum-v1", critic_type="neural", seed=0).learn(1500)
    batch, critic = model._updater.sample((500,), model.rng), model.critic
    inputs = th.cat([critic.standardise_obs(batch.obs), batch.actions], 1)[None]
    encoding = critic.encoding.of(model.policy.current())
    forecasts = critic.network(encoding, inputs, forecast=True)[0, :, 1:].detach()
    assert all(np.corrcoef(own, true)[0, 1] > 0.95 for own, true in zip(forecasts.T, batch.changes.T, strict=True))


def test_a_critic_blind_to_local_behaviour_is_never_relabelled():
    blind = [small(PSVF, local_behaviour=False, relabel_std=std).learn(300) for std in (0.2, None)]
    assert theta(blind[0]).any() and np.array_equal(*map(theta, blind))


def test_each_distinct_theta_is_projected_once_per_batch():
    model, sizes = small(PSVF, resample_freq=50, encoding="flat", relabel_std=None), []
    model.critic.network.theta_path.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    model.learn(200)
    assert max(sizes) == 4 < model.batch_size


@pytest.mark.parametrize("algorithm", [PSVF, PAVF])
def test_paper_presets_learn(algorithm):
    smaller = {
        "critic_kwargs": {"net_arch": [64, 64]},
        "actor_batch_size": 256,
        "gamma": 0.5,
        "critic_learning_rate": 1e-3,
    }
    model = algorithm.paper("LinearPolicy", Cue(), seed=0, learning_rate=0.02, **smaller)
    assert model.critic_kwargs["layer_norm"] is False and isinstance(model.policy.network.activation, th.nn.Tanh)
    assert skill(model.learn(4000)) > 0.8


@pytest.mark.parametrize("algorithm", TD)
def test_flat_encoding_learns(algorithm):
    assert skill(small(algorithm, encoding="flat").learn(BUDGET[algorithm])) > 0.85


@pytest.mark.parametrize("distribution", ["state_dependent", "correlated", "mixture"])
@pytest.mark.parametrize("algorithm", [PSVF, StochasticPAVF])
def test_shared_distributions(algorithm, distribution):
    model = small(algorithm, policy_kwargs={"distribution": distribution})
    assert skill(model.learn(BUDGET[algorithm])) > 0.8


def test_importance_weights_learn():
    assert skill(small(StochasticPAVF, reparameterize=False).learn(BUDGET[StochasticPAVF])) > 0.85


def test_policies_of_the_wrong_kind_are_refused():
    for algorithm, stochastic in (PAVF, True), (StochasticPAVF, False):
        with pytest.raises(ValueError, match=r"needs a \w+ policy"):
            small(algorithm, policy_kwargs={"stochastic": stochastic})


def test_pavf_swings_the_pendulum_up_with_defaults():
    assert mean_return(PAVF("MlpPolicy", "Pendulum-v1", seed=0).learn(4000), "Pendulum-v1", 10) > -300

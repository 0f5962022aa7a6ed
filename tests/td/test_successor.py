"""The successor critic's equations, its gradient, and what it measures."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pbvf import PAVF, PSVF, StochasticPAVF
from sb3_pbvf.envs import LQR, Plant
from sb3_pbvf.td.equations import discounted_sum, lambda_return
from sb3_pbvf.td.successor.unit import ActionUnit
from tests.contract.test_critic_uses import Rule
from tests.tasks import Cue, Investment, small
from tests.td.exact import GAMMA, RAW_LINEAR, Chain, chain_values, lqr_v
from tests.td.test_gradients import finite_differences


@pytest.mark.parametrize("seed", range(3))
def test_the_lambda_return_is_the_mean_over_geometric_horizons(seed):
    rng = np.random.default_rng(seed)
    rewards, discounts, values, trust = (
        th.tensor(rng.normal(size=3)),
        th.tensor(rng.random(3)),
        th.tensor(rng.normal(size=4)),
        rng.random(),
    )
    chances = [(1 - trust) * trust**n for n in range(3)] + [trust**3]
    expected = sum(chance * discounted_sum(rewards[:n], discounts[:n], values[n]) for n, chance in enumerate(chances))
    assert lambda_return(rewards, discounts, values, values[:3], trust) == pytest.approx(expected)
    assert discounted_sum(rewards[:2], discounts[:2], 5 * th.ones(())) == pytest.approx(
        rewards[0] + discounts[0] * rewards[1] + discounts[0] * discounts[1] * 5
    )


def mean_gradient(model, obs, **changes):
    """In reward units."""
    vars(model).update(changes)
    batch = model._updater.sample((len(obs),), model.rng)._replace(obs=obs)
    gradients = [model.actor_gradient(model.policy, batch, model.rng) for _ in range(30)]
    return th.stack(gradients).mean(0) * model.critic.slow.q.scale.spread


@pytest.mark.parametrize("algorithm", [PAVF, PSVF, StochasticPAVF])
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_the_learned_critic_gives_the_exact_gradient_on_lqr(algorithm):
    theta, states = th.tensor([-0.2, 0.0, -1.5][: 2 + (algorithm is StochasticPAVF)]).double(), th.tensor([1.0, 0.8])
    kwargs = {"learning_rate": 0.0, "gamma": GAMMA, "n_steps": 1, "learning_starts": 100, "gradient_steps": 25}
    kwargs["critic_kwargs"] = {"net_arch": [32, 32], "horizon": 5, "smoothing": 0}
    model = algorithm("LinearPolicy", gym.wrappers.TimeLimit(LQR(), 8), policy_kwargs=RAW_LINEAR, seed=0, **kwargs)
    model.policy.load_from_vector(theta.numpy())
    # The trust is set, since the gradient is exact only where the model is used in full.
    model.learn(1200).critic.agreement.fill_(1)
    exact, obs = finite_differences(lambda own: lqr_v(own, states).mean(), theta), states.repeat(64)[:, None]
    assert (mean_gradient(model, obs) - exact).norm() < 0.15 * exact.norm()
    if algorithm is not PSVF:
        assert (mean_gradient(model, obs, theta_gradient=False) - exact).norm() > 0.3 * exact.norm()


def test_the_learned_critic_gives_the_exact_gradient_on_a_chain():
    kwargs = {"learning_rate": 0.0, "gamma": GAMMA, "n_steps": 1, "saturation_coef": 0, "gradient_steps": 8}
    kwargs |= {"critic_kwargs": {"net_arch": [16], "horizon": 5}, "critic_learning_rate": lambda left: 0.01 * left}
    model = StochasticPAVF("LinearPolicy", Chain(), seed=0, **kwargs).learn(4000)
    model.critic.agreement.fill_(1)
    exact = finite_differences(lambda own: chain_values(own)[0].mean(), th.zeros(8).double())
    obs = th.eye(3).repeat(64, 1)
    assert (mean_gradient(model, obs) - exact).norm() < 0.25 * exact.norm()
    assert (mean_gradient(model, obs, theta_gradient=False) - exact).norm() > 0.4 * exact.norm()


def test_the_trust_is_the_share_of_the_predicted_error_that_is_real():
    critic, rng = small(PAVF).critic, np.random.default_rng(0)
    for _ in range(100):
        error, own, *noise = th.tensor(rng.normal(size=(5, 500)))
        critic.measure_trust(own + 0.3 * error + noise[0], own + error + th.stack(noise[1:]), own)
    assert critic.trust == pytest.approx(0.3, abs=0.03)


def test_without_a_model_the_uncertainty_says_so():
    kwargs = [{"net_arch": [32, 32], "horizon": horizon} for horizon in (0, 3)]
    models = [small(PAVF, critic_kwargs=own).learn(steps) for own, steps in zip(kwargs, (700, 1500), strict=True)]
    (_, alone), (values, stds) = (model.estimate_value([Rule(-0.5)], return_std=True) for model in models)
    assert models[0].critic.trust == 0 and alone == models[0].critic.slow.q.scale.spread.item()
    assert values == pytest.approx(0.5, abs=0.1) and stds < alone
    assert small(PAVF, Cue(spaces.Box(0, 255, (1, 8, 8), np.uint8)), "auto").critic.slow.dynamics is None


@pytest.mark.parametrize("n_envs", [1, 16])
def test_the_action_unit_is_the_same_whatever_the_bounds(n_envs):
    def unit(bound):
        env = gym.vector.SyncVectorEnv([lambda: Plant(bound)] * n_envs)
        model = PAVF("MlpPolicy", env, gradient_steps=0, seed=0).learn(ActionUnit.total_steps(n_envs) * n_envs + 50)
        assert not model.critic.unit.is_rising
        return bound * model.critic.unit.size.item()

    assert all(0.1 < unit(bound) < 12 for bound in (3, 100, 1000))


@pytest.mark.parametrize("env", ["Pendulum-v1", "MountainCarContinuous-v0", Investment()])
def test_the_action_unit_is_the_whole_range_where_noise_does_no_ruin(env):
    assert all(PAVF("MlpPolicy", env, seed=seed).learn(200).critic.unit.size == 1 for seed in range(5))


def test_arguments_of_the_neural_critic_choose_it():
    for kwargs in (
        {"encoding": "flat"},
        {"relabel_std": None},
        {"critic_kwargs": {"theta_gain": 1}},
        {"local_behaviour": False},
    ):
        assert small(PSVF, **kwargs).critic_type == "neural"
        with pytest.raises(ValueError, match=f"no use for this `{next(iter(kwargs))}`"):
            small(PSVF, critic_type="successor", **kwargs)
    assert small(PSVF).critic_type == "successor"

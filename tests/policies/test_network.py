import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pbvf import MlpPolicy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.policies.observations import ObservationLayout


def random_policy(seed, **kwargs):
    rng = np.random.default_rng(seed)
    n_obs, n_actions, *widths = rng.integers(1, 6, 2 + seed % 3).tolist()
    policy = MlpPolicy(spaces.Box(-9, 9, (n_obs,)), spaces.Box(-1, 1, (n_actions,)), net_arch=widths, **kwargs)
    thetas = rng.normal(size=(3, policy.network.size)).astype(np.float32)
    policies = ThetaBatch(thetas, rng.normal(size=(3, n_obs)), rng.uniform(0.5, 2, (3, n_obs)))
    return policy, policies, rng.normal(size=(3, 7, n_obs))


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU, nn.ELU])
@pytest.mark.parametrize("seed", range(3))
def test_numpy_and_torch_agree_with_torch_layers(seed, activation):
    policy, policies, obs = random_policy(seed, activation_fn=activation)
    outputs = policy.network.outputs(policies, obs)
    np.testing.assert_allclose(policy.network.outputs(policies.to("cpu"), th.tensor(obs)), outputs, atol=1e-5)
    for k, theta in enumerate(th.tensor(policies.theta)):
        x = th.tensor((obs[k] - policies.mean[k]) * policies.scale[k]).float()
        for depth, (n_in, n_out) in enumerate(policy.network.shapes):
            weight, bias, theta = theta.split([n_in * n_out, n_out, len(theta) - (n_in + 1) * n_out])
            x = nn.functional.linear(activation()(x) if depth else x, weight.view(n_in, n_out).T, bias)
        np.testing.assert_allclose(outputs[k], x, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_rebased_thetas_act_as_before(seed):
    policy, policies, obs = random_policy(seed, stochastic=seed > 2)
    policy.normalizer.observe(3 * obs[0] + 1)
    rebased = policy.current(policy.network.rebase(policies.to("cpu"), *policy.current()[1:]))
    np.testing.assert_allclose(
        policy.network.outputs(rebased, th.tensor(obs)), policy.network.outputs(policies, obs), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_statistics_in_batches_equal_those_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=(200, 3)) * [1, 1e-3, 0] + [1e9, 0, 0.1]
    normalizer = MlpPolicy(spaces.Box(-np.inf, np.inf, (3,), np.float64), spaces.Discrete(2)).normalizer
    for batch in np.split(obs, np.unique(rng.integers(1, 200, 9))):
        normalizer.observe(batch)
    np.testing.assert_allclose(normalizer.mean, obs.mean(0), rtol=1e-12)
    np.testing.assert_allclose(normalizer.scale, [*1 / obs.std(0)[:2], 1], rtol=1e-6)


def test_rows_hold_the_whole_observation():
    parts = {"a": spaces.MultiDiscrete([2, 3], start=[5, -1]), "b": spaces.Box(0, 1, (2, 2)), "c": spaces.Discrete(4)}
    space = spaces.Dict(parts, seed=0)
    samples = [space.sample() for _ in range(20)]
    batch, layout = {key: np.stack([sample[key] for sample in samples]) for key in space}, ObservationLayout(space)
    assert layout.flatten(batch).shape == (20, 5 + 4 + 4)
    np.testing.assert_equal(layout.unflatten(layout.flatten(batch)), batch)


def test_actions_stay_within_random_bounds():
    rng = np.random.default_rng(0)
    low = rng.uniform(-100, 100, 1000).astype(np.float32)
    space = spaces.Box(low, low + rng.uniform(0, 100, 1000).astype(np.float32))
    action_dist = MlpPolicy(spaces.Discrete(2), space).action_dist
    for value, bound in (1, space.high), (-1, space.low), (np.nan, space.low):
        (action,) = action_dist.to_env(np.full((1, 1000), value, np.float32))
        assert space.contains(action)
        np.testing.assert_allclose(action, bound, atol=1e-4)

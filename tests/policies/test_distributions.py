import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pbvf import LinearPolicy

BOX = spaces.Box(-1, 1, (3,))


@pytest.mark.parametrize("distribution", ["gaussian", "state_dependent", "correlated", "mixture"])
def test_rollout_samples_follow_the_distribution_that_scores_them(distribution):
    policy, rng = LinearPolicy(BOX, BOX, distribution=distribution), np.random.default_rng(0)
    outputs = 0.6 * rng.standard_normal(policy.network.n_outputs, np.float32)
    ours = policy.action_dist.sample(np.tile(outputs, (100_000, 1)), rng)
    th.manual_seed(0)
    theirs = policy.action_dist.distribution(th.tensor(outputs)).sample((100_000,)).numpy()
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.03)
    np.testing.assert_allclose(np.cov(ours.T), np.cov(theirs.T), atol=0.06)
    correlations = np.corrcoef(ours.T)[np.triu_indices(3, 1)]
    if distribution != "mixture":
        assert (np.abs(correlations).max() > 0.1) == (distribution == "correlated")


@pytest.mark.parametrize("beta", [0.0, 0.5, 3.0])
def test_softmax_is_proportional_to_exp_beta_h(beta):
    action_dist = LinearPolicy(BOX, spaces.MultiDiscrete([3, 2]), stochastic=True, inverse_temperature=beta).action_dist
    outputs = np.float32([0.5, -0.2, 0.1, 0.3, -0.4, 9.0])
    weights = np.exp(beta * outputs).reshape(2, 3) * [[1, 1, 1], [1, 1, 0]]
    expected = weights / weights.sum(1, keepdims=True)
    samples = th.tensor(action_dist.sample(np.tile(outputs, (50_000, 1)), np.random.default_rng(0)))
    np.testing.assert_allclose(action_dist.features(samples).mean(0), expected.ravel(), atol=0.01)
    np.testing.assert_allclose(action_dist.behaviour(th.tensor(outputs)), expected.ravel(), atol=1e-6)
    log_prob = action_dist.distribution(th.tensor(outputs)).log_prob(th.tensor([2, 1]))
    assert log_prob.exp().item() == pytest.approx(expected[0, 2] * expected[1, 1])

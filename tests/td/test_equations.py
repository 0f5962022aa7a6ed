import numpy as np
import pytest
import torch as th

from sb3_pbvf.td import equations


def leaf(*values):
    return th.tensor(values, dtype=th.float64, requires_grad=True)


def test_the_target_bootstraps_unless_terminated_and_is_a_constant():
    target = equations.td_target(leaf(1, 2), th.tensor([0.5, 0]), leaf(10, 10))
    assert target.tolist() == [6, 2] and not target.requires_grad


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_is_a_weighted_mean_squared_error(seed):
    predictions, targets = np.random.default_rng(seed).normal(size=(2, 4, 5, 2))
    errors = ((predictions - targets) ** 2).mean((0, 1))
    loss = equations.td_loss(th.tensor(predictions), th.tensor(targets), th.tensor([1, 0.25]).double())
    assert loss.item() == pytest.approx(errors[0] + errors[1] / 4)


@pytest.mark.parametrize("theta_gradient, expected", [(True, 2 * 2 + 3), (False, 2 * 2)])
def test_the_actor_s_gradient_has_both_terms(theta_gradient, expected):
    """Q = 2 a + 3 θ and π(s) = θ s, in states whose mean is 2."""
    theta = leaf(0.7)
    objective = equations.actor_objective(lambda a, e: 2 * a + 3 * e, theta * th.tensor([1, 3]), theta, theta_gradient)
    assert th.autograd.grad(objective, theta)[0].item() == pytest.approx(expected)


@pytest.mark.parametrize("max_ratio, expected", [(None, [0.5, 8]), (2, [0.5, 2])])
def test_importance_ratios(max_ratio, expected):
    ratios = equations.importance_ratios(leaf(0.2, 0.8).log(), leaf(0.4, 0.1).log(), max_ratio)
    assert ratios.tolist() == pytest.approx(expected) and not ratios.requires_grad


@pytest.mark.parametrize("baseline", [0, 5])
def test_the_surrogate_has_the_gradient_of_the_expected_value(baseline):
    """A batch with each of two actions once is an exact sample of a uniform behaviour policy."""
    theta = leaf(0.3, -0.4)
    log_probs, values = theta.log_softmax(0), theta**2 + th.tensor([1, -2])
    ratios = equations.importance_ratios(log_probs, th.tensor(0.5).log(), None)
    surrogate = equations.stochastic_surrogate(ratios, log_probs, values, baseline * theta.sum())
    gradients = [th.autograd.grad(own, theta, retain_graph=True)[0] for own in (surrogate, log_probs.exp() @ values)]
    th.testing.assert_close(*gradients)


def test_the_saturation_penalty():
    assert equations.saturation_penalty(th.tensor([[1.0, -3.0]])) == 5

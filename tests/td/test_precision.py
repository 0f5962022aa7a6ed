"""What keeps a few ruinous episodes from drowning the rest."""

import numpy as np
import pytest
import torch as th

from sb3_pbvf import PAVF
from sb3_pbvf.envs import Oven, Plant
from sb3_pbvf.td.successor.precision import evened_out, pulled_in, relative_error_surrogate
from sb3_pbvf.td.successor.unit import ActionUnit
from tests.tasks import mean_return, small


@pytest.mark.parametrize("chance", [0.5, 0.02])
def test_relative_errors_are_least_at_the_mean_even_of_a_rare_loss(chance):
    targets = -10.0 * (th.arange(100) < 100 * chance)
    mean = targets.mean()
    point = th.stack([mean, (targets - mean).abs().mean().log()])

    def gradient(shift):
        value, log_error = own = (point + th.tensor(shift)).requires_grad_()
        return th.autograd.grad(relative_error_surrogate(value.expand(100), targets, log_error.expand(100)), own)[0]

    assert gradient([0.0, 0.0]).abs().max() < 1e-5
    assert gradient([0.1, 0.0])[0] == pytest.approx(0.2, abs=1e-4) and gradient([0.0, 0.1])[1] > 0


def test_a_few_huge_targets_count_little_in_a_scale_and_sparse_ones_keep_some():
    usual = th.linspace(-1, 1, 100)
    targets = th.stack([usual.where(usual > -0.95, -100), 1.0 * (usual > 0.95)], 1)
    spreads = pulled_in(targets).std(0)
    assert spreads[0] < 1.5 * usual.std() and spreads[1] == pytest.approx(targets[:, 1].std() / 50)


@pytest.mark.parametrize("n_clipped", [0, 9])
def test_long_gradients_keep_their_direction_and_the_others_their_length(n_clipped):
    slopes = th.tensor([[0.5, 0], [0, 1], [30, 40], *[[0, 0]] * n_clipped])
    outputs = th.zeros_like(slopes, requires_grad=True)
    (evened_out(outputs) * slopes).sum().backward()
    th.testing.assert_close(outputs.grad, th.tensor([[0.5, 0], [0, 1], [1.2, 1.6], *[[0, 0]] * n_clipped]))


@pytest.mark.parametrize("newest, grows", [([-1, -1], True), ([-9, -9], False), ([-9, -9, 1], True)])
def test_the_unit_follows_large_actions_unless_the_costs_have_risen(newest, grows):
    unit = ActionUnit(is_continuous=True)
    unit.settle(0.1)
    unit.follow(th.ones(4, 1), np.array(newest), np.array([-2, -2]))
    assert (unit.size > 0.1) == grows and unit.size != 0.1


def test_the_rates_fall_only_where_control_must_be_precise():
    models = [small(PAVF, env, learning_starts=200).learn(350) for env in (None, Plant(100))]
    assert [model.critic.is_precise for model in models] == [False, True]
    assert [model.policy.optimizer.param_groups[0]["lr"] < model.learning_rate for model in models] == [False, True]


@pytest.mark.slow
def test_pavf_keeps_the_oven_steady():
    assert mean_return(PAVF("MlpPolicy", Oven(), seed=100).learn(15_000), Oven(), 20) > -8

import numpy as np
import pytest
import torch as th

from sb3_pbvf.pssvf import equations


@pytest.mark.parametrize("gamma", [0, 0.5, 1])
def test_returns_in_pieces_add_up(gamma):
    rewards = np.array([1.0, 2, 4, 8])
    pieces = equations.discounted_return(rewards[:1], gamma) + equations.discounted_return(rewards[1:], gamma, 1)
    assert pieces == {0: 1, 0.5: 4, 1: 15}[gamma]
    assert equations.discounted_length(4, gamma) == equations.discounted_return(np.ones(4), gamma)


def test_the_loss():
    assert equations.value_loss(th.tensor([[1.0], [5]]), th.tensor([[2.0], [2]])) == 5


def test_the_gradient_follows_the_chain_rule():
    """V(e) = Σ e² / 2, so that V(θ) is Σ θ⁴ / 2 for e = θ², and Σ θ² / 2 for e = θ."""
    thetas = th.tensor([[1.0, -2]])
    assert equations.value_gradient(th.square, th.clone, thetas).tolist() == [[2, -16]]
    assert equations.value_gradient(lambda own: own, th.clone, thetas).tolist() == [[1, -2]]


def test_ranks_ignore_the_scale_and_share_ties():
    assert equations.centred_ranks(np.array([1e9, -1, 3, 3])).tolist() == [0.375, -0.375, 0, 0]
    assert not equations.centred_ranks(np.full(5, 0.1)).any()


def test_utilities_spread_the_best_ranks():
    utilities = equations.rank_utilities(np.linspace(-0.5, 0.5, 11))
    assert (np.diff(utilities, 2) > 0).all() and utilities[[5, 10]] == pytest.approx([0, np.log(13.5)])


def test_the_step_grows_with_the_root_of_the_evidence():
    assert [equations.step_length(0.5, 4, n) for n in (0, 2, 8)] == [2, 2, 4]
    assert [equations.merged_updates(n, 2) for n in (1, 2, 4, 64)] == pytest.approx([1, 1, 2**0.8, 3])


def test_a_group_s_shared_luck_cancels_exactly():
    returns, groups = np.array([0.1, 0.1, 0.1, 7, 9]), np.array([5, 5, 5, -1, -1])
    assert equations.within_groups(returns, groups).tolist() == [0, 0, 0, -1, 1]


def test_novelty_of_one_hot_states_is_their_rarity():
    """A state of frequency p lies (1 − p) / p from the mean in its own component, and q / (1 − q) in each other."""
    visited = np.eye(3)[[[0, 0], [0, 1]]]
    assert equations.novelties(visited, visited) == pytest.approx([2 / 3, 6])

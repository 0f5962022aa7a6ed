import copy

import pytest
import torch as th

from sb3_pbvf.critics.soap import Soap

OPTIMUM = th.eye(8).flip(0)


def descend(rotate, inputs, n_steps, weight=None, optimizer=None):
    """Least squares, whose optimum is a weight that permutes the inputs."""
    weight = th.zeros(8, inputs.shape[1], requires_grad=True) if weight is None else weight
    optimizer = optimizer or Soap([{"params": [weight], "rotate": rotate}], 0.05, weight_decay=0)
    for _ in range(n_steps):
        optimizer.zero_grad()
        (inputs @ (weight - OPTIMUM).T).square().mean().backward()
        optimizer.step()
    return weight, optimizer


def correlated(seed):
    """Inputs whose spread falls a hundredfold along directions that no axis follows."""
    th.manual_seed(seed)
    return th.randn(200, 8) * th.logspace(0, -2, 8) @ th.linalg.qr(th.randn(8, 8))[0]


@pytest.mark.parametrize("seed", range(3))
def test_rotation_finds_the_weak_directions_sooner(seed):
    plain, rotated = ((descend(rotate, correlated(seed), 300)[0] - OPTIMUM).norm() for rotate in (False, True))
    assert rotated < 0.5 * plain


def test_decay_is_adamw_s():
    weight = th.ones(2, 3, requires_grad=True)
    optimizer = Soap([{"params": [weight], "rotate": True}], 0.1, weight_decay=0.5)
    for _ in range(12):
        weight.grad = th.zeros(2, 3)
        optimizer.step()
    th.testing.assert_close(weight, th.full((2, 3), 0.95**12))


def test_a_loaded_state_goes_on_alike():
    inputs = correlated(0)
    weight, optimizer = descend(True, inputs, 20)
    twin = weight.detach().clone().requires_grad_()
    loaded = Soap([{"params": [twin], "rotate": True}])
    loaded.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    th.testing.assert_close(descend(True, inputs, 20, twin, loaded)[0], descend(True, inputs, 20, weight, optimizer)[0])

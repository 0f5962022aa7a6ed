"""Moves thetas down a loss in a short run of Adam, away from any model's optimizer."""

from collections.abc import Callable
from typing import Any

import torch as th

from sb3_pbvf.policies.arrays import Array
from sb3_pbvf.policies.network import Network

# Adam's second moment must forget within so short a run, and a far-off critic's gradients are tiny.
_ADAM: dict[str, Any] = {"betas": (0.9, 0.99), "eps": 1e-12}


@th.enable_grad()
def fit_thetas(
    network: Network, starts: th.Tensor, loss: Callable[[th.Tensor], th.Tensor], n_steps: int, rates: Array
) -> th.Tensor:
    """
    Descend ``loss`` of thetas (policies, parameters), within the parameters' bounds.

    :param rates: How far the first step moves each parameter. They fall to zero.
    """
    starts = starts.detach()
    scale = th.as_tensor(rates, device=starts.device)
    moves = th.zeros_like(starts, requires_grad=True)
    optimizer = th.optim.Adam([moves], fused=True, **_ADAM)
    for step in range(n_steps):
        optimizer.param_groups[0]["lr"] = 1 - step / n_steps
        (moves.grad,) = th.autograd.grad(loss(starts + moves * scale), moves)
        optimizer.step()
        if network.is_bounded:
            # Beyond its bound, a parameter would have no gradient to come back by.
            moves.data.copy_((network.project(starts + moves.data * scale) - starts) / scale)
    return network.project(starts + moves.detach() * scale)

"""Climbing a frozen critic, with no environment."""

from collections.abc import Callable
from typing import Protocol

import torch as th


class Landscape(Protocol):
    def score(self, encodings: th.Tensor) -> th.Tensor: ...

    def slope(self, encodings: th.Tensor) -> th.Tensor: ...


def climb(
    critic: Landscape, encode: Callable[[th.Tensor], th.Tensor], starts: th.Tensor, scale: th.Tensor, n_steps: int
) -> th.Tensor:
    """
    Ascend from each of ``starts`` (starts, parameters), and return the theta that the critic rated highest on the way.

    :param scale: Each parameter's first step. Steps then shrink to nothing.
    """
    moves = th.zeros_like(starts, requires_grad=True)
    optimizer = th.optim.Adam([moves], maximize=True, betas=(0.9, 0.99), eps=1e-12, fused=True)
    best, best_score = starts[0], -th.inf
    for step in range(n_steps + 1):
        thetas = starts + moves * scale
        encodings = encode(thetas)
        with th.no_grad():
            score, index = critic.score(encodings).nan_to_num(-th.inf).max(0)
        if score > best_score:
            best, best_score = thetas[index].detach(), float(score)
        optimizer.param_groups[0]["lr"] = 1 - step / n_steps
        (moves.grad,) = th.autograd.grad(encodings, moves, critic.slope(encodings.detach()))
        optimizer.step()
    return best

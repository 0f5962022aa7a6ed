"""Climbing a frozen critic, with no environment."""

import torch as th

from sb3_pbvf.critics.candidates import ThetaCandidates
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.pssvf.critics import NeuralCritic
from sb3_pbvf.pssvf.history import HistoryCritic


def climb(critic: HistoryCritic | NeuralCritic, policy: ThetaPolicy, starts: th.Tensor, n_steps: int | None) -> None:
    """Ascend from each of ``starts`` (starts, parameters), and give the policy the theta rated highest on the way."""
    n_steps = n_steps or 200
    # Adam moves all of a unit's weights at once, so each gets a share of the step.
    scale = 0.3 * th.as_tensor(policy.network.fan_in_scale(), device=policy.device) ** 2
    moves = th.zeros_like(starts, requires_grad=True)
    optimizer = th.optim.Adam([moves], maximize=True, betas=(0.9, 0.99), eps=1e-12, fused=True)
    best, best_score = starts[0], -th.inf
    for step in range(n_steps + 1):
        thetas = starts + moves * scale
        encodings = ThetaCandidates(policy, thetas).encode(critic.encoding)
        with th.no_grad():
            score, index = critic.score(encodings).nan_to_num(-th.inf).max(0)
        if score > best_score:
            best, best_score = thetas[index].detach(), float(score)
        optimizer.param_groups[0]["lr"] = 1 - step / n_steps
        (moves.grad,) = th.autograd.grad(encodings, moves, critic.slope(encodings.detach()))
        optimizer.step()
    policy.theta.data.copy_(best)

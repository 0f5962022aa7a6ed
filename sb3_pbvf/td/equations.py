"""The targets, losses and objectives of PSVF and the PAVFs. Leading dimensions may be any batch, written (...)."""

from collections.abc import Callable

import torch as th
from torch import Tensor


def td_target(returns: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """
    y = Σₖ γᵏ rₖ + γⁿ Q(s′, π_θ̃(s′), θ̃), or with V(s′, θ̃) in place of Q. All are (...), and no gradient flows through y.

    ``returns`` are the n-step sums, and ``discounts`` are γⁿ, or zero after a termination.
    """
    return (returns + discounts * next_values).detach()


def td_loss(predictions: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """L = E[Σⱼ wⱼ (Qⱼ(s, a, θ̃) − yⱼ)²], for (..., outputs) and weights (outputs,). The paper has one output."""
    return ((predictions - targets).square() * (weights * (1 / targets[..., 0].numel()))).sum()


def actor_objective(critic: Callable[..., Tensor], actions: Tensor, encoding: Tensor, theta_gradient: bool) -> Tensor:
    """
    J = E_s[Q(s, π_θ(s), θ)], so that ∇θ J = E_s[∇a Q · ∇θ π_θ(s) + ∇θ Q]. For PSVF, J = E_s[V(s, θ)].

    :param critic: Gives the values (...) of the batch's states, from ``actions`` and ``encoding``.
    :param actions: π_θ(s), (..., features), or reparameterised samples of it.
    :param encoding: Of θ. Without ``theta_gradient`` it is a constant, which drops ∇θ Q.
    """
    return critic(actions, encoding if theta_gradient else encoding.detach()).mean()


def importance_ratios(log_probs: Tensor, behaviour_log_probs: Tensor, max_ratio: float | None) -> Tensor:
    """ρ = min(π_θ(a|s) / π_b(a|s), ``max_ratio``). All are (...), and no gradient flows through ρ."""
    ratios = (log_probs - behaviour_log_probs).detach().exp()
    return ratios.clamp_max(max_ratio or th.finfo(ratios.dtype).max)


def stochastic_surrogate(ratios: Tensor, log_probs: Tensor, values: Tensor, baselines: Tensor) -> Tensor:
    """
    A scalar whose gradient is E[ρ · ((Q − b) ∇θ log π_θ(a|s) + ∇θ Q)]. All are (...).

    The advantage Q − b is a constant. A baseline b that depends on the state alone adds no bias.
    """
    return (ratios * ((values - baselines).detach() * log_probs + values)).mean()


def saturation_penalty(outputs: Tensor) -> Tensor:
    """E[h²] over the policy's outputs h (..., outputs), before a tanh or softmax can flatten their gradient."""
    return outputs.square().mean()


def discounted_sum(rewards: Tensor, discounts: Tensor, last: Tensor) -> Tensor:
    """G₀ of the recursion Gₖ = rₖ + γₖ Gₖ₊₁, for rewards and discounts (H, ...), and the ``last`` value G_H (...)."""
    for reward, discount in zip(rewards.unbind()[::-1], discounts.unbind()[::-1], strict=True):
        last = th.addcmul(reward, discount, last)
    return last


def lambda_return(rewards: Tensor, discounts: Tensor, values: Tensor, drawn: Tensor, trust: float) -> Tensor:
    """
    G₀ of the recursion Gₖ = Vₖ + λ (rₖ + γₖ Gₖ₊₁ − Qₖ), with G_H = V_H, along a predicted path. λ is the ``trust``.

    :param rewards: rₖ, (H, ...). ``discounts`` are γ times the chances of going on, and as large.
    :param values: The tail's Vₖ, (H + 1, ...). For λ = 0 the result is V₀.
    :param drawn: The tail's Qₖ of the actions that were drawn, (H, ...). Where Vₖ = Qₖ, λ = 1 leaves only V_H.
    """
    return discounted_sum(values[:-1] + trust * (rewards - drawn), trust * discounts, values[-1])


def score_surrogate(log_probs: Tensor, values: Tensor, baselines: Tensor) -> Tensor:
    """The values Q of drawn actions, with the gradient (Q − b) ∇θ log π_θ(a|s). All are (...)."""
    return values + (values - baselines).detach() * (log_probs - log_probs.detach())


def imitation_error(behaviour: Tensor, actions: Tensor) -> Tensor:
    """E[(π_θ(s) − a)²], between a policy's mean actions or probabilities and the data's features (..., features)."""
    return (behaviour[..., : actions.shape[-1]] - actions).square().mean()

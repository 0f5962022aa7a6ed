"""
Training where useful actions are far smaller than their bounds.

A bad episode can then cost thousands of times what a good one does. Plain scales, losses and gradients would follow the
bad ones, and drown the small differences between good actions.
"""

import torch as th
from torch import Tensor

#: Only errors below this many standard deviations of their target count alike.
FINEST_ERROR = 0.01
#: Of a predicted error, in the same unit.
LARGEST_LOG_ERROR = 3.0
# A surprise counts for at most so many times the predicted error. The means stay unbiased for any outcome that comes
# once in twice as many tries.
_LARGEST_SURPRISE = 50
# Of learning an error, beside learning the value. They share their features, and the value matters more.
_ERROR_WEIGHT = 0.03
# For a scale, the values beyond this quantile at either end count for this share of their excess.
_TAIL, _TAIL_WEIGHT = 0.1, 0.02
# No state's gradient counts for more than this multiple of the median one.
_LONGEST_GRADIENT = 2.0
# The learning rates fall with the square root of the steps, from about this many on, and down to this share.
_STEADY_STEPS, _LEAST_RATE = 200, 0.25


def pulled_in(targets: Tensor) -> Tensor:
    """Targets (n, ...) from which to take a scale."""
    return targets.clamp(targets.quantile(_TAIL, 0), targets.quantile(1 - _TAIL, 0)).lerp(targets, _TAIL_WEIGHT)


def bounded_gaps(gaps: Tensor, errors: Tensor) -> Tensor:
    """Between predictions and their targets, given the predicted errors. All are standardised."""
    largest = _LARGEST_SURPRISE * (errors + FINEST_ERROR)
    return gaps.clamp(-largest, largest)


def relative_error_surrogate(values: Tensor, targets: Tensor, log_errors: Tensor) -> Tensor:
    """
    A scalar with the gradient of E[w (Q − y)²], for weights w of mean one that fall as 1 / e. All are (n,).

    It also moves the predicted errors e to E|Q − y|. They read the inputs alone, so Q still tends to the mean of y.
    """
    with th.no_grad():
        errors = log_errors.clamp_max(LARGEST_LOG_ERROR).exp()
        gaps, weights = bounded_gaps(values - targets, errors), 1 / (errors + FINEST_ERROR)
        value_slopes = 2 * gaps * weights / weights.mean()
        error_slopes = _ERROR_WEIGHT * (errors - gaps.abs()) * weights
    return (value_slopes * values + error_slopes * log_errors).mean()


def evened_out(outputs: Tensor) -> Tensor:
    """A view of a policy's outputs (states, outputs), through which no state's gradient is much longer than others'."""

    def cut(gradients: Tensor) -> Tensor:
        lengths = gradients.norm(dim=-1, keepdim=True)
        # A clipped action has no gradient, and most may be clipped.
        usual = lengths.where(lengths > 0, th.nan).nanmedian().nan_to_num()
        return gradients * (_LONGEST_GRADIENT * usual / lengths.clamp_min(1e-30)).clamp_max(1)

    view = outputs.view_as(outputs)
    if view.requires_grad:
        view.register_hook(cut)
    return view


def rate_share(n_steps: int) -> float:
    """Of the learning rates, after so many steps of the critic."""
    return max((1 + n_steps / _STEADY_STEPS) ** -0.5, _LEAST_RATE)

"""The rules by which PSSVF sizes its noise and its step, and lets the model's policy follow the search."""

import math
from typing import NamedTuple

#: The widest noise, in units of the outputs. Beyond it, squashed actions mostly saturate.
WIDEST_NOISE = 0.5
#: Above this, a perturbation is another behaviour rather than a variation of the centre's.
WIDE_NOISE = 0.25
# Each rung of the ladder is this many times narrower than the last. The widest is tried several times, because a
# search that starts narrow can settle for standing still. Every second descent goes twice as far down.
_RUNG_RATIO, _WIDEST_RUNGS, _NARROWER_RUNGS = 4, 3, 7
# A smaller gain beside large losses is luck.
_LEAST_GAIN = 0.2
LEAST_NOISE = WIDEST_NOISE / _RUNG_RATIO ** (2 * _NARROWER_RUNGS + 1)
# The share of perturbations that should match the centre. It is below the textbook's fifth, because a critic learns
# from the failures too. The logarithm of the noise moves at this rate, and faster with each group that has no success.
_TARGET_SUCCESS, _NOISE_RATE, _HASTE = 0.12, 0.5, 0.15
# Wide noise is given up more slowly, since a search that narrows early stays in the first local optimum that it meets.
_WIDE_TARGET_SUCCESS = 0.03
# Groups that run side by side all report on one size, so together they may change it by no more than this factor.
_MOST_CHANGE = 1.65
# The step as a multiple of what `learning_rate` gives. It starts long, since a task of long episodes has few updates.
_STEP_RANGE = 0.09, 3.0
# The step's logarithm moves at this rate with each duel, and holds when the centre wins 55% of them.
_STEP_RATE, _STEP_DRIFT = 0.1, 0.1
# The slowest following: an average over about 30 groups.
_LEAST_FOLLOWING = 0.03


class Scales(NamedTuple):
    """What the search has measured. The fields are saved by name."""

    noise: float = WIDEST_NOISE
    step: float = _STEP_RANGE[1]
    #: The share of the way to the centre that the model's policy goes at a time.
    following: float = 1.0
    #: Groups in a row without a success.
    n_failures: int = 0
    #: Whether the ladder is still looking for the first size of the noise.
    on_ladder: bool = True
    #: Whether the search began from weights that were not its own.
    is_warm: bool = False
    #: The steepest recent slope of the raw returns, to which steps on them are proportional.
    steepest: float = 0.0
    #: How far the hidden layers' biases have grown.
    bias_share: float = 0.0
    #: The unit of the noise and the step. It exceeds one for a warm start with large outputs.
    span: float = 1.0

    @property
    def widest_noise(self) -> float:
        """Once the steps gain nothing, wide noise only leads to the policy that best resists it."""
        return WIDEST_NOISE * min(self.step, 1) ** 0.5


def rung_noise(number: int, is_warm: bool = False) -> float:
    """The noise of the group of this number, while no rung has held. The widest would undo a warm start's skill."""
    number += _WIDEST_RUNGS * is_warm
    first_descent = _WIDEST_RUNGS + _NARROWER_RUNGS
    place = number % (2 * first_descent + _NARROWER_RUNGS)
    place -= first_descent * (place >= first_descent)
    return WIDEST_NOISE / _RUNG_RATIO ** max(place + 1 - _WIDEST_RUNGS, 0)


def rung_holds(centre: list[float], perturbed: list[float]) -> bool:
    """Whether, of a pair or more, the best perturbation gained a fair share of what they lost on average."""
    if not centre or len(perturbed) < 2:
        return False
    return max(perturbed) - centre[0] >= _LEAST_GAIN * (centre[0] - sum(perturbed) / len(perturbed))


def after_successes(scales: Scales, rate: float, noise: float) -> Scales:
    """The success rule, σ ← σ exp(κ (rate − target)), for a group that ran with this ``noise``."""
    n_failures = 0 if rate else scales.n_failures + 1
    target = _WIDE_TARGET_SUCCESS if scales.noise > WIDE_NOISE else _TARGET_SUCCESS
    new = scales.noise * math.exp(_NOISE_RATE * (rate - target) * (1 + _HASTE * n_failures))
    low, high = min(noise / _MOST_CHANGE, scales.noise), max(noise * _MOST_CHANGE, scales.noise)
    return scales._replace(noise=min(max(new, low, LEAST_NOISE), high, scales.widest_noise), n_failures=n_failures)


def after_duel(scales: Scales, centre_won: bool) -> Scales:
    """
    The model's policy is an average of earlier centres. While the centre beats it, the steps are making progress.

    Otherwise they are adding noise: they shrink, and the average grows longer.
    """
    sign = 1 if centre_won else -1
    step = scales.step * math.exp(_STEP_RATE * (sign - _STEP_DRIFT))
    return scales._replace(
        step=min(max(step, _STEP_RANGE[0]), _STEP_RANGE[1]),
        following=min(max(scales.following * 2.0**sign, _LEAST_FOLLOWING), 1.0),
    )

"""Noise for a policy of few parameters, each of which is perturbed alone and has a size of its own."""

import numpy as np

from sb3_pbvf.pssvf.adaptation import LEAST_NOISE, WIDEST_NOISE

# A parameter's noise changes by these factors when either sign of it matches the centre, and when neither does.
_WIDER, _NARROWER = 1.65, 0.7


class Axes:
    """
    Feedback magnifies one gain's effect and cancels another's, so equal effects on the actions are only a first guess.

    A mirrored pair along one parameter shows whether that very parameter's noise is too wide.

    :param sizes: Of each parameter's noise, in units of the outputs.
    :param n_pairs: Those drawn so far. The parameters take turns.
    """

    def __init__(self, sizes: np.ndarray, n_pairs: int = 0) -> None:
        self.sizes, self.n_pairs = sizes, n_pairs

    @property
    def noise(self) -> float:
        return float(np.exp(np.log(self.sizes).mean()))

    def next_axis(self) -> tuple[int, float]:
        """The parameter to perturb, and the size of its noise."""
        self.n_pairs += 1
        return (axis := self.n_pairs % len(self.sizes)), float(self.sizes[axis])

    def after(self, successes: dict[tuple[int, float], bool]) -> Axes:
        """Given, for some axes and the sizes that they ran with, whether they matched the centre."""
        sizes = self.sizes.copy()
        # From the size that ran, so that groups which run side by side do not add up.
        for (axis, size), has_matched in successes.items():
            sizes[axis] = size * (_WIDER if has_matched else _NARROWER)
        return Axes(sizes.clip(LEAST_NOISE, WIDEST_NOISE), self.n_pairs)

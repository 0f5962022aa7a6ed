"""Finds how wide a fresh Gaussian policy should be, where the action bounds are far wider than any good action."""

import math
from typing import NamedTuple

import numpy as np

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.box_distributions import LOG_STD_RANGE, GaussianDistribution

# Each rung's deviations are this many times narrower than the last's.
_RATIO = 4
# A narrower rung wins if one of its episodes beats one of the wider rung's this often. Among four episodes each, that
# happens by chance once in 70 times.
_WINNING_SHARE, _FEWEST_EPISODES = 0.95, 4


class NoiseLadder(NamedTuple):
    """
    Narrows the policy, a batch at a time, for as long as that alone clearly raises the return.

    The noise is then no longer the main cause of the returns, so they can show the way for the means.
    """

    #: Rungs descended, and whether more are to be tried.
    depth: int = 0
    is_open: bool = False
    #: The returns of the previous rung, and of this one so far.
    wider: tuple[float, ...] = ()
    returns: tuple[float, ...] = ()

    @property
    def step_share(self) -> float:
        """Of the last layer's steps, which must stay within the noise. The default rate leaves room for one rung."""
        return min(float(_RATIO) ** (1 - self.depth), 1.0)

    def after(self, returns: list[float], policy: ThetaPolicy) -> NoiseLadder:
        """The ladder after a batch with these returns. It sets the policy's deviations to match."""
        own = (*self.returns, *returns)
        if len(own) < _FEWEST_EPISODES:
            return self._replace(returns=own)
        log_std = policy.network.log_stds(policy.theta.data)
        if self.wider and np.greater.outer(own, self.wider).mean() < _WINNING_SHARE:
            ladder = NoiseLadder(self.depth - 1)
        elif float(log_std.min()) - math.log(_RATIO) < LOG_STD_RANGE[0]:
            # Noise is a mere cost at every size, as where a reward is yet to be found.
            ladder = NoiseLadder()
        else:
            ladder = NoiseLadder(self.depth + 1, True, own)
        log_std -= (ladder.depth - self.depth) * math.log(_RATIO)
        return ladder


def is_fresh_gaussian(policy: ThetaPolicy) -> bool:
    return isinstance(policy.action_dist, GaussianDistribution) and policy.is_fresh

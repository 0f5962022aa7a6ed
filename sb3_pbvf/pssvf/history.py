"""A critic of the whole history, for judging and teaching policies far from the current one."""

import numpy as np
import torch as th

from sb3_pbvf.critics.encodings import Encoding, ProbingEncoding
from sb3_pbvf.critics.gaussian_process import most_likely_process
from sb3_pbvf.pssvf.critics import ranks
from sb3_pbvf.pssvf.episodes import Episode, policies_of, states_of

# Fitting grows with the cube of the number of episodes.
MOST_EPISODES = 2048


class HistoryCritic:
    """
    A Gaussian process on every kept episode, with the kernel settings of highest marginal likelihood.

    It models the returns' normal scores, so that a few disastrous episodes do not flatten the rest, and maps its
    predictions back to reward units through the returns' quantiles.
    """

    def __init__(self, encoding: Encoding, episodes: list[Episode], device: th.device) -> None:
        # Its own generator: asking the critic a question must not change how training goes on.
        rng = np.random.default_rng(0)
        if len(episodes) > MOST_EPISODES:
            # The best say most about where to go; an even spread of the rest says where not to.
            order = np.argsort([-episode.total for episode in episodes], kind="stable")
            half = MOST_EPISODES // 2
            episodes = [episodes[i] for i in [*order[:half], *rng.choice(order[half:], half, replace=False)]]
        if isinstance(encoding, ProbingEncoding):
            encoding.choose(states_of(episodes), rng)
        self.encoding = encoding
        returns = np.array([episode.total for episode in episodes])
        scores = th.special.ndtri(th.as_tensor(ranks(returns) + 0.5, device=device))
        self.returns, first = np.unique(returns, return_index=True)
        self.scores = scores.cpu().numpy()[first]
        with th.no_grad():
            self.process = most_likely_process(encoding(policies_of(episodes, device)), scores[:, None])

    def score(self, encodings: th.Tensor) -> th.Tensor:
        return self.process.mean(encodings)[:, 0]

    def slope(self, encodings: th.Tensor) -> th.Tensor:
        return self.process.gradient(encodings)

    def estimate(self, encodings: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The expected return and its standard deviation, by Gauss-Hermite quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(15)
        weights /= weights.sum()
        mean, std = self.process.mean(encodings).cpu().numpy(), self.process.std(encodings).cpu().numpy()
        chance = float(self.process.prior_std) * self.process.noise**0.5
        outcomes = np.interp((mean + std * nodes)[..., None] + chance * nodes, self.scores, self.returns) @ weights
        values = outcomes @ weights
        return th.as_tensor(values), th.as_tensor(np.sqrt(np.square(outcomes - values[:, None]) @ weights))

"""A critic of the whole history, for judging and teaching policies far from the current one."""

import numpy as np
import torch as th

from sb3_pbvf.critics.encodings import Encoding, ProbingEncoding
from sb3_pbvf.critics.gaussian_process import GaussianProcess, most_likely_process
from sb3_pbvf.pssvf.critics import ranks
from sb3_pbvf.pssvf.episodes import Episode, policies_of, states_of

# Fitting grows with the cube of the number of episodes.
MOST_EPISODES = 2048


class HistoryCritic:
    """A Gaussian process on every kept episode, old and new."""

    process: GaussianProcess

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
        with th.no_grad():
            self._fit(encoding(policies_of(episodes, device)), np.array([episode.total for episode in episodes]))

    def _fit(self, points: th.Tensor, returns: np.ndarray) -> None:
        """Fit normal scores, so that a few disastrous episodes do not flatten the rest, by marginal likelihood."""
        scores = th.special.ndtri(th.as_tensor(ranks(returns) + 0.5, device=points.device))
        self.returns, first = np.unique(returns, return_index=True)
        self.scores = scores.cpu().numpy()[first]
        self.process = most_likely_process(points, scores[:, None])

    def score(self, encodings: th.Tensor) -> th.Tensor:
        return self.process.mean(encodings)[:, 0]

    def slope(self, encodings: th.Tensor) -> th.Tensor:
        return self.process.gradient(encodings)

    def estimate(self, encodings: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The expected return and its standard deviation: scores mapped through the returns' quantiles."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(15)
        weights /= weights.sum()
        mean, std = self.process.mean(encodings).cpu().numpy(), self.process.std(encodings).cpu().numpy()
        chance = float(self.process.prior_std) * self.process.noise**0.5
        outcomes = np.interp((mean + std * nodes)[..., None] + chance * nodes, self.scores, self.returns) @ weights
        values = outcomes @ weights
        return th.as_tensor(values), th.as_tensor(np.sqrt(np.square(outcomes - values[:, None]) @ weights))


class TrendCritic(HistoryCritic):
    """For climbing past the best of the data, where the most likely process would peak."""

    def _fit(self, points: th.Tensor, returns: np.ndarray) -> None:
        # How far the better half stands out matters; how badly the worse half fails does not.
        floor = np.median(np.unique(returns))
        gains = (np.maximum(returns, floor) - floor) / ((returns.max() - floor) or 1)
        targets = th.as_tensor(gains[:, None], device=points.device)
        self.process = GaussianProcess(points, targets, 2 * most_likely_process(points, targets).length_scale, 0.1)

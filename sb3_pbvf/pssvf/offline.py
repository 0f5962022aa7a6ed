"""Critics of the whole history, which judge policies far from the current one, and ascent without an environment."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.checks import check_memory
from sb3_pbvf.critics.candidates import Candidates, ThetaCandidates
from sb3_pbvf.critics.encodings import Encoding, ProbingEncoding
from sb3_pbvf.critics.gaussian_process import GaussianProcess, most_likely_process
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.fitting import fit_thetas
from sb3_pbvf.pssvf.episodes import (
    Episode,
    EpisodeMemory,
    complete_data,
    episode_bytes,
    episodes_of,
    policies_of,
    states_of,
)
from sb3_pbvf.pssvf.equations import centred_ranks

#: Fitting grows with the cube of the number of episodes, and takes about a second for this many.
MOST_EPISODES = 2048
#: Ascents that run side by side, since a critic of the whole history has many local peaks.
N_STARTS = 8
# Of Gauss-Hermite quadrature: enough for the piecewise linear map from scores to returns.
_N_NODES = 15
# The process takes its episodes for independent and its surface for equally smooth everywhere. Neither holds for a
# search, whose episodes share seeds and crowd together, and its errors are about this many times what it believes.
_DOUBT = 2
# A trend is smoother and noisier than the most likely process, so that it rises on past the best episode.
_TREND_STRETCH, _TREND_NOISE = 2, 0.1
# An ascent's steps, and how far the first moves a unit's output. The rate then falls to zero.
_ASCENT_STEPS, _ASCENT_RATE = 200, 0.3


class OutcomeEncoding(ProbingEncoding):
    """
    Describes a deterministic choice by its outcome, and not by its logits' softmax.

    Policies that act alike then look alike, whatever their architecture; but there is no gradient to ascend.
    """

    def forward(self, policies: Candidates) -> th.Tensor:
        return self.policy.action_dist.sharpen(policies.behaviour(self.probes)).flatten(1)


class HistoryCritic:
    """A Gaussian process on every kept episode, old and new."""

    process: GaussianProcess
    #: A process as wide as the data, whose residuals ``process`` fits. A search ends in a tight cluster, and the most
    #: likely process then has no opinion outside it.
    broad: GaussianProcess | None = None

    def __init__(self, encoding: Encoding, episodes: list[Episode], two_scales: bool) -> None:
        # Its own generator: asking the critic a question must not change how training goes on.
        rng = np.random.default_rng(0)
        if len(episodes) > MOST_EPISODES:
            # The best say most about where to go; an even spread of the rest says where not to.
            order, half = np.argsort([-episode.total for episode in episodes], kind="stable"), MOST_EPISODES // 2
            episodes = [episodes[i] for i in [*order[:half], *rng.choice(order[half:], half, replace=False)]]
        self.encoding, self.two_scales = encoding, two_scales
        encoding.choose_states(states_of(episodes), rng)
        with th.no_grad():
            points = encoding.of(policies_of(episodes, encoding.policy.device))
            self._fit(points, np.array([episode.total for episode in episodes]))

    def _fit(self, points: th.Tensor, returns: np.ndarray) -> None:
        """Fit normal scores, so that a few disastrous episodes do not flatten the rest, by marginal likelihood."""
        scores = th.special.ndtri(th.as_tensor(centred_ranks(returns) + 0.5, device=points.device))
        self.returns, first, counts = np.unique(returns, return_index=True, return_counts=True)
        self.scores = scores.cpu().numpy()[first]
        # A lowest or highest return that recurs is the task's own limit.
        self.limits = np.where(counts[[0, -1]] > 1, self.returns[[0, -1]], [-np.inf, np.inf])
        targets = scores[:, None]
        if self.two_scales:
            # Single precision cannot hold both scales.
            points = points.double()
            reach = max(float((points - points.mean(0)).norm(dim=1).max()), 1e-6)
            self.broad = GaussianProcess(points, targets, reach, _TREND_NOISE)
            targets = targets - self.broad.mean(points)
        self.process = most_likely_process(points, targets)

    def _parts(self, encodings: th.Tensor, method: Callable[[GaussianProcess, th.Tensor], th.Tensor]) -> th.Tensor:
        queries = encodings.to(self.process.points.dtype)
        return th.stack([method(own, queries) for own in (self.process, self.broad) if own is not None])

    def score(self, encodings: th.Tensor) -> th.Tensor:
        return self._parts(encodings, GaussianProcess.mean).sum(0)[:, 0]

    def gradient(self, encodings: th.Tensor) -> th.Tensor:
        return self._parts(encodings, GaussianProcess.gradient).sum(0).to(encodings.dtype)

    def _to_returns(self, scores: np.ndarray, extrapolate: bool) -> np.ndarray:
        """Through the returns' quantiles. Beyond them it stays level, or goes on at the slope of their middle."""
        returns = np.interp(scores, self.scores, self.returns)
        slope = np.ptp(np.interp([-1, 1], self.scores, self.returns)) / 2 * extrapolate
        return (returns + slope * (scores - scores.clip(self.scores[0], self.scores[-1]))).clip(*self.limits)

    def estimate(self, encodings: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The expected return, within the range that has been seen, and its error, which knows no such bound."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(_N_NODES)
        weights /= weights.sum()
        mean = self._parts(encodings, GaussianProcess.mean).sum(0).cpu().numpy()
        std = self._parts(encodings, GaussianProcess.std).norm(dim=0).cpu().numpy()
        chance = float(self.process.prior_std) * self.process.noise**0.5 * nodes
        values = self._to_returns((mean + std * nodes)[..., None] + chance, False) @ weights @ weights
        outcomes = self._to_returns((mean + _DOUBT * std * nodes)[..., None] + chance, True) @ weights
        return th.as_tensor(values), th.as_tensor(np.sqrt(np.square(outcomes - values[:, None]) @ weights))


class TrendCritic(HistoryCritic):
    """For ascending past the best of the data, where the most likely process would peak."""

    def _fit(self, points: th.Tensor, returns: np.ndarray) -> None:
        # How far the better half stands out matters; how badly the worse half fails does not.
        floor = np.median(np.unique(returns))
        margins = (np.maximum(returns, floor) - floor) / ((returns.max() - floor) or 1)
        targets = th.as_tensor(margins[:, None], device=points.device)
        length_scale = _TREND_STRETCH * most_likely_process(points, targets).length_scale
        self.process = GaussianProcess(points, targets, length_scale, _TREND_NOISE)


def ascend(critic: Any, policy: ThetaPolicy, starts: th.Tensor, n_steps: int | None) -> None:
    """
    Ascend from each of ``starts`` (starts, parameters), and give the policy the theta rated highest on the way.

    :param critic: Frozen, with an ``encoding``, and a ``score`` and its ``gradient`` for encodings.
    """
    network, best, best_score = policy.network, starts[0], -th.inf

    def loss(thetas: th.Tensor) -> th.Tensor:
        """It has the gradient of minus the scores."""
        nonlocal best, best_score
        encodings = critic.encoding(ThetaCandidates(policy, policy.current(thetas)))
        with th.no_grad():
            score, index = critic.score(encodings).nan_to_num(-th.inf).max(0)
        if score > best_score:
            best, best_score = thetas[index].detach(), float(score)
        return -(encodings * critic.gradient(encodings.detach())).sum()

    loss(fit_thetas(network, starts, loss, n_steps or _ASCENT_STEPS, _ASCENT_RATE * network.step_scale()))
    policy.theta.data.copy_(network.project(best))


def add_data(memory: EpisodeMemory, data: Any) -> bool:
    """Keep a user's episodes, all of them. Say whether the memory had to grow for that."""
    policy = memory.policy
    episodes = episodes_of(complete_data(data, policy), memory.gamma)
    if grows := (n_episodes := len(memory) + len(episodes)) > memory.capacity:
        check_memory(f"{n_episodes:,} episodes", 2 * n_episodes * episode_bytes(policy), "Pass fewer.")
        memory.capacity = n_episodes
    memory.extend(episodes)
    if not policy.normalizer.count:
        if isinstance(data, Mapping) and "states" in data:
            policy.observe(states_of(episodes))
        else:
            policy.normalizer.freeze()
    return grows

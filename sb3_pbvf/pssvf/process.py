"""The Gaussian process of V(θ) on recent episodes, whose returns also depend on luck and on where they went."""

from typing import NamedTuple

import torch as th

from sb3_pbvf.critics.gaussian_process import GaussianProcess, matern, radii

# The share of the policies' own kernel that is left when the visits explain the rest.
_SHARE_BESIDE_VISITS = 0.5


class Visits(NamedTuple):
    #: Each episode's, (episodes, features), in units of their length scale.
    features: th.Tensor
    #: The map (features per output, probing states) from an encoding's change to its features, and where they are zero.
    of_probes: th.Tensor
    centre: th.Tensor

    def of(self, encodings: th.Tensor) -> th.Tensor:
        return (self.of_probes @ (encodings - self.centre).unflatten(1, (len(self.of_probes), -1))).flatten(1)

    def pull_back(self, gradients: th.Tensor) -> th.Tensor:
        return (self.of_probes.T @ gradients.unflatten(1, (len(self.of_probes), -1))).flatten(1)


class EpisodeProcess(GaussianProcess):
    """
    k = k(θ, θ′) (1/2 + k(s₀, s₀′) / 2 + φ · φ′) + k(s₀, s₀′) / 2 + [same seed].

    ``mean`` and ``gradient`` are averaged over starts and seeds, so luck is not credited to a policy.

    :param starts: s₀, (episodes, features), in units of their length scale.
    :param groups: (episodes,). Episodes of one number shared a seed, unless it is negative.
    :param visits: φ, if it is used.
    """

    def __init__(
        self, points: th.Tensor, targets: th.Tensor, length_scale: float, noise: float, starts: th.Tensor,
        groups: th.Tensor, visits: Visits | None = None,
    ) -> None:  # fmt: skip
        start_kernel = matern(th.cdist(starts, starts).square_().fill_diagonal_(0), 1.0).div_(2)
        share, typical = 1.0 if visits is None else _SHARE_BESIDE_VISITS, start_kernel.mean(0)
        self.visits, self.factor = visits, (start_kernel + 0.5).mul_(share)
        if visits is not None:
            self.factor.addmm_(visits.features, visits.features.T)
        self.luck = start_kernel.add_(groups[:, None] == groups.where(groups >= 0, th.nan))
        super().__init__(points, targets, length_scale, noise)
        self.prior_mean = self.prior_mean + typical @ self.weights
        self.shares = (typical + 0.5) * share

    def _covariance(self, squared: th.Tensor) -> th.Tensor:
        return super()._covariance(squared).mul_(self.factor).add_(self.luck)

    def _factors(self, queries: th.Tensor) -> th.Tensor:
        if self.visits is None:
            return self.shares
        return th.addmm(self.shares, self.visits.of(queries), self.visits.features.T)

    def mean(self, queries: th.Tensor) -> th.Tensor:
        kernel = matern(self._squared(queries - self.origin), self.length_scale)
        return (kernel * self._factors(queries)) @ self.weights + self.prior_mean

    def gradient(self, queries: th.Tensor, output: int = 0) -> th.Tensor:
        offsets = queries - self.origin
        own = radii(self._squared(offsets), self.length_scale)
        decayed = th.exp(-own) * self.weights[:, output]
        gradient = self._pull(decayed * self._factors(queries), offsets)
        if self.visits is None:
            return gradient
        return gradient + self.visits.pull_back(((own + 1) * decayed) @ self.visits.features)

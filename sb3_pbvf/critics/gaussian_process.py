"""Gaussian-process regression with a Matérn 3/2 kernel."""

import math

import torch as th


def squared_distances(a: th.Tensor, b: th.Tensor) -> th.Tensor:
    """(len(a), len(b)). Centre the points first, or single precision loses the small distances."""
    return th.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2).clamp_min_(0)


def _radii(squared: th.Tensor, length_scale: float) -> th.Tensor:
    # Far beyond 30 the kernel is a denormal number, on which processors crawl.
    return (squared.sqrt() * (math.sqrt(3) / length_scale)).clamp_max_(30)


def matern(squared: th.Tensor, length_scale: float) -> th.Tensor:
    radii = _radii(squared, length_scale)
    return (radii + 1) * th.exp(-radii)


class GaussianProcess:
    """
    The posterior given ``targets`` (points, outputs) at ``points`` (points, features).

    Each output's prior has the targets' mean and variance.

    :param noise: Variance of the noise in the targets, as a share of theirs.
    """

    def __init__(self, points: th.Tensor, targets: th.Tensor, length_scale: float, noise: float) -> None:
        self.origin, self.length_scale = points[-1], length_scale
        self.points = points - self.origin
        self.norms = self.points.square().sum(1)
        self.prior_mean, self.prior_std = targets.mean(0), targets.std(0, correction=0)
        covariance = matern(squared_distances(self.points, self.points).fill_diagonal_(0), length_scale)
        covariance.diagonal().add_(noise)
        self.cholesky, failed = th.linalg.cholesky_ex(covariance)
        if failed:
            # Points spread over many orders of magnitude, which single precision cannot hold together.
            exact = th.cdist(points.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist").square()
            covariance = matern(exact, length_scale) + noise * th.eye(len(points), device=points.device)
            self.cholesky = th.linalg.cholesky_ex(covariance)[0].to(points.dtype)
        self.weights = th.cholesky_solve((targets - self.prior_mean).to(points.dtype), self.cholesky)

    def _squared(self, offsets: th.Tensor) -> th.Tensor:
        own = offsets.square().sum(1, keepdim=True)
        return th.addmm(own + self.norms, offsets, self.points.T, alpha=-2).clamp_min_(0)

    def mean(self, queries: th.Tensor) -> th.Tensor:
        """(queries, outputs)."""
        return matern(self._squared(queries - self.origin), self.length_scale) @ self.weights + self.prior_mean

    def std(self, queries: th.Tensor) -> th.Tensor:
        """Uncertainty of ``mean``, without the noise."""
        covariances = matern(self._squared(queries - self.origin), self.length_scale)
        explained = th.linalg.solve_triangular(self.cholesky, covariances.T, upper=False).square().sum(0)
        return (1 - explained).clamp_min(0).sqrt()[:, None] * self.prior_std

    def gradient(self, queries: th.Tensor) -> th.Tensor:
        """Of the first output's mean, (queries, features): in closed form, which is cheaper than autograd."""
        offsets = queries - self.origin
        pulls = th.exp(-_radii(self._squared(offsets), self.length_scale)) * self.weights[:, 0]
        return (pulls @ self.points - pulls.sum(1, keepdim=True) * offsets) * (3 / self.length_scale**2)

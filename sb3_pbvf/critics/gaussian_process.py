"""Gaussian-process regression with a Matérn 3/2 kernel."""

import functools
import math

import torch as th

# Far beyond this radius the kernel is a denormal number, on which processors crawl.
_LARGEST_RADIUS = 30
# The grid of the likelihood's search: length scales from 1/64 to 8 times the points' typical distance, in doublings,
# and noise from 1/4096 to 4 times the signal, in fourfold steps. It starts at that distance and a sixteenth.
_LENGTH_EXPONENTS, _NOISE_EXPONENTS, _FIRST_CELL = range(-6, 4), range(-6, 2), (0, -2)
# If most points coincide, their typical distance is this share of the root mean square.
_LEAST_DISTANCE = 1e-3


def radii(squared: th.Tensor, length_scale: float) -> th.Tensor:
    return (squared.sqrt() * (math.sqrt(3) / length_scale)).clamp_max_(_LARGEST_RADIUS)


def matern(squared: th.Tensor, length_scale: float) -> th.Tensor:
    own = radii(squared, length_scale)
    return (own + 1) * th.exp(-own)


class GaussianProcess:
    """
    The posterior given ``targets`` (points, outputs) at ``points`` (points, features).

    Each output's prior has the targets' mean, and the variance that makes them most likely.

    :param noise: Variance of the noise in the targets, as a share of the prior's.
    :param squared: The points' squared distances, if they are known.
    """

    def __init__(
        self, points: th.Tensor, targets: th.Tensor, length_scale: float, noise: float, squared: th.Tensor | None = None
    ) -> None:
        self.origin, self.length_scale, self.noise = points[-1], length_scale, noise
        self.points = points - self.origin
        self.norms = self.points.square().sum(1)
        self.prior_mean = targets.mean(0)
        squared = self._squared(self.points).fill_diagonal_(0) if squared is None else squared
        covariance = self._covariance(squared)
        covariance.diagonal().add_(noise)
        self.cholesky, failed = th.linalg.cholesky_ex(covariance)
        if failed:
            # Points spread over many orders of magnitude, which single precision cannot hold together.
            exact = th.cdist(points.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist").square()
            covariance = self._covariance(exact) + noise * th.eye(len(points), device=points.device)
            self.cholesky = th.linalg.cholesky_ex(covariance)[0].to(points.dtype)
        self.residuals = (targets - self.prior_mean).to(points.dtype)
        self.weights = th.cholesky_solve(self.residuals, self.cholesky)

    def _covariance(self, squared: th.Tensor) -> th.Tensor:
        return matern(squared, self.length_scale)

    @property
    def prior_std(self) -> th.Tensor:
        return (self.residuals * self.weights).mean(0).clamp_min(0).sqrt()

    def log_likelihood(self) -> float:
        """Of the first output, up to a constant, at the prior variance that makes it highest."""
        fit = float(self.residuals[:, 0] @ self.weights[:, 0])
        return -len(self.points) / 2 * math.log(max(fit, 1e-30)) - float(self.cholesky.diagonal().log().sum())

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
        return self._pull(th.exp(-radii(self._squared(offsets), self.length_scale)) * self.weights[:, 0], offsets)

    def _pull(self, pulls: th.Tensor, offsets: th.Tensor) -> th.Tensor:
        return (pulls @ self.points - pulls.sum(1, keepdim=True) * offsets) * (3 / self.length_scale**2)


def most_likely_process(points: th.Tensor, targets: th.Tensor) -> GaussianProcess:
    """The process whose length scale and noise maximise the marginal likelihood, by a search on a grid of doublings."""
    centred = points - points.median(0).values
    squared = th.cdist(centred, centred).square().fill_diagonal_(0)
    typical = max(float(squared.median().sqrt()), float(squared.mean().sqrt()) * _LEAST_DISTANCE, 1e-6)

    def make(cell: tuple[int, int]) -> GaussianProcess:
        return GaussianProcess(points, targets, typical * 2.0 ** cell[0], 4.0 ** cell[1], squared)

    likelihood = functools.cache(lambda cell: make(cell).log_likelihood())
    best, previous = _FIRST_CELL, None
    while best != previous:
        previous = best
        around = [(best[0] + i, best[1] + j) for i, j in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))]
        best = max(
            (cell for cell in around if cell[0] in _LENGTH_EXPONENTS and cell[1] in _NOISE_EXPONENTS), key=likelihood
        )
    return make(best)

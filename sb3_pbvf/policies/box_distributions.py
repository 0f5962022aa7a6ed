"""Distributions of Box actions: deterministic, and four Gaussian families."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import distributions

from sb3_pbvf.policies.arrays import Array, cast, clip, like, namespace
from sb3_pbvf.policies.distributions import ActionDistribution, strata

# Keeps likelihoods and their gradients finite, wherever an update or a perturbation takes a deviation.
LOG_STD_RANGE = np.array(-12, np.float32), np.array(3, np.float32)
# A mixture's means start this far out. Components that started alike would get the same gradient and never part.
_MIXTURE_SPREAD = 0.5


def _std(log_std: Array) -> Array:
    return namespace(log_std).exp(clip(log_std, *LOG_STD_RANGE))


def _diagonal_gaussian(mean: th.Tensor, std: th.Tensor) -> distributions.Distribution:
    return distributions.Independent(distributions.Normal(mean, std, validate_args=False), 1, False)


def _stretch(low: np.ndarray, high: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.fmax(actions * high, low)


class BoxDistribution(ActionDistribution):
    """
    A deterministic action: ``tanh`` of the outputs stretched over the bounds, or the outputs clipped to them.

    The actions of an integer Box are rounded, and each value gets an equal share of the range.
    """

    stochastic = False
    action_dtype = np.float32

    def __init__(self, space: spaces.Box, squash: bool) -> None:
        super().__init__()
        self.rounds = not np.issubdtype(space.dtype, np.floating)
        self.saturates = self.applies_tanh = squash
        self.squash, self.batch_shape, self.dtype = squash, (-1, *space.shape), space.dtype
        # Shaped as one environment's action in a rollout: NumPy is fastest when it need not broadcast.
        self.real_dtype = np.dtype(np.float64) if self.rounds else space.dtype
        self.low, self.high = (bound.reshape(1, -1).astype(self.real_dtype) for bound in (space.low, space.high))
        self.action_size = self.feature_size = self.low.size
        self.behaviour_size = self.action_size * (2 if self.stochastic else 1)
        self.initial_bias, self.mean_outputs = np.zeros(self.action_size), slice(self.action_size)
        ones = np.ones_like(self.low)
        self.centre = self.low / 2 + self.high / 2 if squash else 0 * ones
        self.radius = self.high / 2 - self.low / 2 + 0.5 * self.rounds if squash else ones
        #: The radius, or one where the bounds are equal.
        self.divisor = np.where(self.radius > 0, self.radius, 1)
        self.rescales = bool(self.centre.any() or (self.radius != 1).any())
        low, high = (-ones, ones) if squash else (self.low, self.high)
        self.own_bounds = low.ravel().astype(np.float32), high.ravel().astype(np.float32)

    def _mean(self, outputs: Array) -> Array:
        if not self.applies_tanh:
            return outputs
        return np.tanh(outputs) if isinstance(outputs, np.ndarray) else outputs.tanh()

    mode = _mean

    def to_env(self, actions: Array) -> Array:
        if actions.dtype is not self.real_dtype:
            actions = cast(actions, self.real_dtype)
        if self.rescales:
            actions = actions * like(self.radius, actions) + like(self.centre, actions)
        actions = clip(actions, self.low, self.high).reshape(self.batch_shape)
        return cast(actions.round(), self.dtype) if self.rounds else actions

    def sender(self, exact: bool) -> Callable[[np.ndarray], np.ndarray]:
        is_simple = self.dtype == np.float32 and len(self.batch_shape) == 2 and np.array_equal(-self.low, self.high)
        if not (is_simple and exact and self.applies_tanh and not self.stochastic):
            return self.to_env
        # Stretched over symmetric bounds, a tanh is already within them, unless it is NaN.
        return partial(_stretch, self.low, self.high) if self.rescales else partial(np.fmax, self.low)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        offsets = actions.reshape(-1, self.action_size) - self.centre
        return (offsets / self.divisor).astype(np.float32)

    def outputs_for(self, actions: th.Tensor) -> th.Tensor:
        """``from_env`` for a module's actions. Some values of its parameters may give NaN, as under a square root."""
        return ((actions - like(self.centre, actions)) / like(self.divisor, actions)).float().nan_to_num(-1, 1, -1)

    def features(self, actions: th.Tensor) -> th.Tensor:
        return clip(actions, *self.own_bounds)

    def behaviour(self, outputs: th.Tensor) -> th.Tensor:
        if not self.stochastic:
            return self._mean(outputs) if self.applies_tanh else self.features(outputs)
        distribution = self.distribution(outputs)
        return th.cat([self.features(distribution.mean), distribution.stddev], -1)

    def sample_features(self, behaviour: th.Tensor, n: int, rng: np.random.Generator) -> th.Tensor:
        mean, std = behaviour.chunk(2, -1)
        return self.features(mean + std * th.special.ndtri(strata(n, self.action_size, rng)).to(mean.device))


class GaussianDistribution(BoxDistribution):
    """Independent Gaussians. Outputs: means, then log deviations, which depend on the state or are free."""

    stochastic = is_reparameterizable = True

    def __init__(self, space: spaces.Box, squash: bool, log_std_init: float, state_dependent: bool = False) -> None:
        super().__init__(space, squash)
        log_std = np.full(self.action_size, log_std_init)
        self.log_std_outputs = slice(self.action_size, 2 * self.action_size)
        if state_dependent:
            self.initial_bias = np.concatenate([self.initial_bias, log_std])
        else:
            self.initial_free = log_std

    def mode(self, outputs: Array) -> Array:
        return self._mean(outputs[..., : self.action_size])

    def _deviations(self, outputs: Array) -> Array:
        return _std(outputs[..., self.log_std_outputs])

    def sample(self, outputs: Array, rng: Any) -> Array:
        """Of tensors, the draw is differentiable."""
        mean = self.mode(outputs)
        return mean + self._deviations(outputs) * like(rng.standard_normal(mean.shape), mean)

    def distribution(self, outputs: th.Tensor) -> distributions.Distribution:
        return _diagonal_gaussian(self.mode(outputs), self._deviations(outputs))


class CorrelatedDistribution(GaussianDistribution):
    """A Gaussian with a full covariance. Outputs: means, log deviations, then a unit triangle's lower entries."""

    def __init__(self, space: spaces.Box, squash: bool, log_std_init: float) -> None:
        super().__init__(space, squash, log_std_init)
        size = self.action_size
        self.initial_free = np.concatenate([self.initial_free, np.zeros(size * (size - 1) // 2)])
        self.identity = np.eye(size, dtype=np.float32)
        self.below = np.tri(size, k=-1, dtype=np.float32)
        self.entries = np.zeros((size, size), np.int64)
        self.entries[self.below > 0] = np.arange(2 * size, size + len(self.initial_free))

    def _cholesky(self, outputs: Array) -> Array:
        triangle = outputs[..., like(self.entries, outputs)] * like(self.below, outputs) + like(self.identity, outputs)
        return self._deviations(outputs)[..., None] * triangle

    def sample(self, outputs: Array, rng: Any) -> Array:
        mean = self.mode(outputs)
        return mean + (self._cholesky(outputs) * like(rng.standard_normal(mean.shape), mean)[..., None, :]).sum(-1)

    def distribution(self, outputs: th.Tensor) -> distributions.Distribution:
        cholesky = self._cholesky(outputs)
        return distributions.MultivariateNormal(self.mode(outputs), scale_tril=cholesky, validate_args=False)


class MixtureDistribution(BoxDistribution):
    """A mixture of diagonal Gaussians. Outputs: the components' logits, their means, and free log deviations."""

    stochastic = True

    def __init__(self, space: spaces.Box, squash: bool, log_std_init: float, n_components: int) -> None:
        super().__init__(space, squash)
        self.n_components = n_components
        means = np.repeat(np.linspace(-_MIXTURE_SPREAD, _MIXTURE_SPREAD, n_components), self.action_size)
        self.initial_bias = np.concatenate([np.zeros(n_components), means])
        self.initial_free = np.full(len(means), log_std_init)
        self.mean_outputs, self.log_std_outputs = slice(n_components, None), slice(len(self.initial_bias), None)

    def _split(self, outputs: Array) -> tuple[Array, Array, Array]:
        rest = outputs[..., self.n_components :].reshape(*outputs.shape[:-1], 2, self.n_components, self.action_size)
        return outputs[..., : self.n_components], self._mean(rest[..., 0, :, :]), _std(rest[..., 1, :, :])

    def _best(self, scores: Array, values: Array) -> Array:
        chosen = scores.argmax(-1)[..., None] == like(np.arange(self.n_components), scores)
        return (values * chosen[..., None]).sum(-2)

    def mode(self, outputs: Array) -> Array:
        """The mean of the heaviest component: the overall mean may lie between the modes."""
        logits, means, _ = self._split(outputs)
        return self._best(logits, means)

    def sample(self, outputs: np.ndarray, rng: Any) -> np.ndarray:
        logits, means, stds = self._split(outputs)
        draws = means + stds * rng.standard_normal(means.shape)
        return self._best(logits + rng.gumbel(size=logits.shape), draws)

    def distribution(self, outputs: th.Tensor) -> distributions.Distribution:
        logits, means, stds = self._split(outputs)
        weights = distributions.Categorical(logits=logits, validate_args=False)
        return distributions.MixtureSameFamily(weights, _diagonal_gaussian(means, stds), validate_args=False)

    def entropy_surrogate(self, distribution: distributions.Distribution, log_probs: th.Tensor) -> th.Tensor:
        # A mixture's entropy has no closed form.
        return -log_probs.square() / 2

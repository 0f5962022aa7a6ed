"""What a network's outputs mean as actions: the interface, and discrete actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import distributions, nn

from sb3_pbvf.policies.arrays import Array, cast, like


def strata(n: int, size: int, rng: np.random.Generator) -> th.Tensor:
    """A Latin hypercube (n, 1, size) in the unit cube."""
    return th.as_tensor(rng.permuted(np.tile((np.arange(n) + 0.5) / n, (size, 1)), axis=1).T[:, None], dtype=th.float32)


class ActionDistribution(nn.Module, ABC):
    """
    Maps outputs (..., outputs) to actions (..., action_size).

    Actions here are flat and in the distribution's own units: indices from 0, or reals before scaling and clipping.
    """

    stochastic: bool
    #: Whether large outputs flatten the gradient.
    saturates = True
    #: Whether ``sample`` is differentiable for tensors, and whether ``behaviour`` smooths what ``sharpen`` undoes.
    is_reparameterizable = smooths_choices = False
    action_size: int
    action_dtype: type
    #: Widths of ``features`` and ``behaviour``.
    feature_size: int
    behaviour_size: int
    #: Initial values of the outputs that depend on the state, and of those after them that do not.
    initial_bias: np.ndarray
    initial_free = np.zeros(0)
    #: The outputs that are log standard deviations.
    log_std_outputs = slice(0)

    @abstractmethod
    def mode(self, outputs: Array) -> Array:
        """The action taken when acting deterministically."""

    def sample(self, outputs: Array, rng: Any) -> Array:
        """A draw from ``distribution``, in NumPy because building a torch distribution outlasts most steps."""
        return self.mode(outputs)

    def explore(self, outputs: np.ndarray, std: float, rng: np.random.Generator) -> np.ndarray:
        """``sample`` with further Gaussian noise."""
        actions = self.sample(outputs, rng)
        return actions + rng.normal(0, std, actions.shape)

    def distribution(self, outputs: th.Tensor) -> distributions.Distribution:
        raise ValueError("A deterministic policy has no action distribution")

    def entropy_surrogate(self, distribution: distributions.Distribution, log_probs: th.Tensor) -> th.Tensor:
        """What has the entropy's gradient, in expectation over actions with these log-probabilities."""
        return distribution.entropy()

    def set_inverse_temperature(self, value: float) -> None:
        raise ValueError("`inverse_temperature` needs discrete actions")

    @abstractmethod
    def to_env(self, actions: Array) -> Array:
        """Actions (..., action_size) as a batch of members of the action space."""

    def sender(self, exact: bool) -> Callable[[np.ndarray], np.ndarray]:
        """``to_env`` for a batch (n, action_size), or a shortcut if no noise was added to the actions (``exact``)."""
        return self.to_env

    @abstractmethod
    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of ``to_env``."""

    @abstractmethod
    def features(self, actions: th.Tensor) -> th.Tensor:
        """Actions as a critic reads them."""

    @abstractmethod
    def behaviour(self, outputs: th.Tensor) -> th.Tensor:
        """A differentiable summary of what the policy does: mean features, then any standard deviations."""

    @abstractmethod
    def sample_features(self, behaviour: th.Tensor, n: int, rng: np.random.Generator) -> th.Tensor:
        """Features (n, states, features) of actions spread evenly over a stochastic behaviour (states, features)."""

    def sharpen(self, behaviour: th.Tensor) -> th.Tensor:
        """``behaviour`` with any smoothing undone."""
        return behaviour


class SoftmaxDistribution(ActionDistribution):
    """π ∝ exp(β h) for each component of a Discrete, MultiDiscrete or MultiBinary action; argmax if deterministic."""

    action_dtype = np.int64
    inverse_temperature: th.Tensor

    def __init__(self, space: spaces.Space, stochastic: bool, inverse_temperature: float) -> None:
        super().__init__()
        self.stochastic, self.smooths_choices = stochastic, not stochastic
        assert space.shape is not None
        self.batch_shape, self.dtype = (-1, *space.shape), space.dtype
        if isinstance(space, spaces.MultiBinary):
            counts = np.full(int(np.prod(space.shape)), 2)
            self.start = np.zeros_like(counts)
        else:
            assert isinstance(space, (spaces.Discrete, spaces.MultiDiscrete))
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            self.start = np.ravel(space.start).astype(np.int64)
        self.start = self.start.reshape(1, -1)
        self.action_size, self.n_choices, self.counts = len(counts), int(counts.max()), counts
        # Components with fewer choices are padded, so that all are handled as one array.
        padded = np.arange(self.n_choices) >= counts[:, None]
        self.padding = np.where(padded, -1e30, 0).astype(np.float32) if padded.any() else None
        self.feature_size = self.behaviour_size = padded.size
        self.initial_bias = np.zeros(padded.size)
        self.register_buffer("inverse_temperature", th.tensor(float(inverse_temperature)))

    def set_inverse_temperature(self, value: float) -> None:
        self.inverse_temperature.fill_(value)

    def _logits(self, outputs: Array) -> Array:
        logits = outputs.reshape(*outputs.shape[:-1], self.action_size, self.n_choices)
        return logits if self.padding is None else logits + like(self.padding, logits)

    def mode(self, outputs: Array) -> Array:
        return outputs.argmax(-1, keepdims=True) if self.action_size == 1 else self._logits(outputs).argmax(-1)

    def sample(self, outputs: np.ndarray, rng: Any) -> np.ndarray:
        if self.stochastic:
            outputs = outputs * self.inverse_temperature.item() + rng.gumbel(size=outputs.shape)
        return self.mode(outputs)

    def explore(self, outputs: np.ndarray, std: float, rng: np.random.Generator) -> np.ndarray:
        return self.sample(outputs + rng.normal(0, std, outputs.shape), rng)

    def distribution(self, outputs: th.Tensor) -> distributions.Distribution:
        logits = self._logits(outputs * self.inverse_temperature)
        return distributions.Independent(distributions.Categorical(logits=logits, validate_args=False), 1, False)

    def to_env(self, actions: Array) -> Array:
        # Always a new array, since the environment or a callback may keep it.
        return cast((actions + like(self.start, actions)).reshape(self.batch_shape), self.dtype)

    def sender(self, exact: bool) -> Callable[[np.ndarray], np.ndarray]:
        is_index = self.batch_shape == (-1,) and self.dtype == np.int64 and not self.start.any()
        return np.ndarray.flatten if is_index else self.to_env

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(-1, self.action_size).astype(np.int64) - self.start

    def features(self, actions: th.Tensor) -> th.Tensor:
        return nn.functional.one_hot(actions, self.n_choices).flatten(-2).float()

    def behaviour(self, outputs: th.Tensor) -> th.Tensor:
        return self._logits(outputs * self.inverse_temperature).softmax(-1).flatten(-2)

    def sharpen(self, behaviour: th.Tensor) -> th.Tensor:
        return behaviour if self.stochastic else self.features(self.mode(behaviour))

    def sample_features(self, behaviour: th.Tensor, n: int, rng: np.random.Generator) -> th.Tensor:
        bounds = behaviour.unflatten(-1, (self.action_size, self.n_choices)).cumsum(-1)[..., :-1]
        return self.features((strata(n, self.action_size, rng).to(bounds.device)[..., None] > bounds).sum(-1))


class ChoiceDistribution(SoftmaxDistribution):
    """For a module that gives the discrete actions themselves. Its outputs are their one-hot features."""

    saturates = False

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space, stochastic=False, inverse_temperature=1.0)
        self.smooths_choices = False

    def outputs_for(self, actions: th.Tensor) -> th.Tensor:
        """Of the nearest members of the space to actions (..., action_size)."""
        choices = (actions.double() - like(self.start[0], actions)).nan_to_num().round().clamp_min(0)
        choices = choices.minimum(like(self.counts - 1, actions))
        return (choices[..., None] == th.arange(self.n_choices)).flatten(-2).float()

    def behaviour(self, outputs: th.Tensor) -> th.Tensor:
        return outputs

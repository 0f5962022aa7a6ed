"""The layout of theta, and the one forward pass that runs many thetas on many observations."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.policies.arrays import Array, cast, namespace, to_numpy
from sb3_pbvf.policies.distributions import ActionDistribution
from sb3_pbvf.policies.normalizer import Normalizer
from sb3_pbvf.policies.observations import ObservationLayout

_NUMPY_ACTIVATIONS: dict[type, Callable] = {nn.Tanh: np.tanh, nn.ReLU: partial(np.maximum, np.zeros((), np.float32))}
# Activations held at once while many policies are probed.
_CHUNK_VALUES = 2_000_000


class ThetaBatch(NamedTuple):
    """
    Thetas (policies, parameters), each with the observation statistics that give it its meaning.

    ``mean`` and ``scale`` are (policies, observation size), or have one row if all the policies share it.
    """

    theta: Array
    mean: Array
    scale: Array

    @classmethod
    def join(cls, batches: Sequence[ThetaBatch]) -> ThetaBatch:
        """One batch out of NumPy batches that each hold one policy."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def chunks(self, size: int) -> list[ThetaBatch]:
        """Views of at most ``size`` policies each."""
        return [
            ThetaBatch(*(field if len(field) == 1 else field[start : start + size] for field in self))
            for start in range(0, len(self.theta), size)
        ]

    def copy(self) -> ThetaBatch:
        return ThetaBatch(*(field.copy() for field in self))

    def to(self, device: th.device) -> ThetaBatch:
        return ThetaBatch(*(th.as_tensor(field, device=device) for field in self))


class Views(NamedTuple):
    """Theta cut into its parts, without a copy."""

    extractor: Array
    #: Each layer's weight (policies, inputs, outputs) and bias (policies, 1, outputs).
    layers: list[tuple[Array, Array]]
    free: Array


class Network:
    """
    An optional feature extractor, dense layers, and outputs that do not depend on the state, in that order in theta.

    :param extractor: A template: its own weights serve only as initial values.
    """

    is_bounded = False
    #: Whether a search should perturb one parameter at a time.
    is_tuned_singly = False
    #: How many times longer than usual a search's steps may be.
    step_boost = 1.0

    def __init__(
        self,
        layout: ObservationLayout,
        normalizer: Normalizer,
        action_dist: ActionDistribution,
        net_arch: Sequence[int],
        activation_fn: type[nn.Module],
        extractor: nn.Module | None,
    ) -> None:
        self.layout, self.normalizer, self.action_dist, self.extractor = layout, normalizer, action_dist, extractor
        self.activation = activation_fn()
        if list(self.activation.parameters()):
            raise ValueError(f"`activation_fn` must have no parameters, but {activation_fn.__name__} has")
        self.numpy_activation = _NUMPY_ACTIVATIONS.get(activation_fn)
        named = extractor.named_parameters() if extractor else ()
        self.extractor_shapes = {name: weight.shape for name, weight in named if weight.requires_grad}
        self.extractor_sizes = [shape.numel() for shape in self.extractor_shapes.values()]
        n_inputs: Any = extractor.features_dim if extractor else layout.size
        self.shapes: list[tuple[int, int]] = list(pairwise([n_inputs, *net_arch, len(action_dist.initial_bias)]))
        dense_sizes = [size for i, o in self.shapes for size in (i * o, o)]
        self.sizes = [sum(self.extractor_sizes), *dense_sizes, len(action_dist.initial_free)]
        self.size, self.n_outputs = sum(self.sizes), self.shapes[-1][1] + self.sizes[-1]
        self.slices = [slice(*ends) for ends in pairwise(np.cumsum([0, *self.sizes]).tolist())]

    @property
    def is_linear(self) -> bool:
        return len(self.shapes) == 1 and self.extractor is None

    @property
    def is_calibrated(self) -> bool:
        """Whether noise of the size ``fan_in_scale`` moves the outputs by about one, whatever theta is."""
        return self.is_linear and bool(self.normalizer.adaptive.all())

    def initial_theta(self, rng: np.random.Generator, gain: float = 1.0) -> np.ndarray:
        """Random hidden layers, times ``gain``, and a last layer of zeros so that no action is preferred."""
        theta = np.zeros((1, self.size), np.float32)
        views = self.views(theta)
        if self.extractor and self.extractor_shapes:
            weights = [self.extractor.get_parameter(name) for name in self.extractor_shapes]
            views.extractor[:] = to_numpy(nn.utils.parameters_to_vector(weights))
        for weight, _ in views.layers[:-1]:
            weight[:] = rng.standard_normal(weight.shape) / np.sqrt(weight.shape[1]) * gain
        views.layers[-1][1][:] = self.action_dist.initial_bias
        views.free[:] = self.action_dist.initial_free
        return theta[0]

    def fan_in_scale(self) -> np.ndarray:
        """For each parameter, one over the root of its unit's fan-in: noise of this size moves any layer alike."""
        return self._fan_in_scale

    @cached_property
    def _fan_in_scale(self) -> np.ndarray:
        fan_ins, fan_in = [], self.layout.size
        for shape in self.extractor_shapes.values():
            fan_in = shape[1:].numel() if len(shape) > 1 else fan_in
            fan_ins.append(fan_in + 1)
        fan_ins += [i + 1 for i, _ in self.shapes for _ in range(2)] + [self.shapes[-1][0] + 1]
        return (np.repeat(fan_ins, self.extractor_sizes + self.sizes[1:]) ** -0.5).astype(np.float32)

    def step_scale(self) -> np.ndarray:
        """For each parameter, its share of a step in which Adam moves all of a unit's weights at once."""
        return self.fan_in_scale() ** 2

    def visit(self, theta: th.Tensor, obs: np.ndarray) -> None:
        """Take note of flat observations that are typical of this theta. Dense layers need only their statistics."""

    def standardise(self, thetas: th.Tensor) -> th.Tensor:
        """In units in which all parameters are comparable, as dense layers' are already."""
        return thetas

    def project(self, thetas: Array) -> Array:
        """The nearest thetas within the parameters' bounds, of which dense layers have none."""
        return thetas

    def require_gradient(self, algorithm: str) -> None:
        """Refuse an algorithm that must differentiate the actions, if they have no gradient."""

    def views(self, theta: Array) -> Views:
        # One split has a cheaper backward pass than many slices.
        parts = (
            [theta[:, part] for part in self.slices] if isinstance(theta, np.ndarray) else theta.split(self.sizes, 1)
        )
        layers = [
            (parts[2 * k + 1].reshape(-1, i, o), parts[2 * k + 2].reshape(-1, 1, o))
            for k, (i, o) in enumerate(self.shapes)
        ]
        return Views(parts[0], layers, parts[-1][:, None])

    def log_stds(self, theta: Array) -> Array:
        """A view of the log standard deviations, or of their biases. Theta ends with a constant for each output."""
        return theta[..., -self.n_outputs :][..., self.action_dist.log_std_outputs]

    def runner(self, theta: th.Tensor) -> Callable[[th.Tensor], th.Tensor]:
        """The map of one theta from standardised observations (states, size) to outputs, for many calls."""
        views = self.views(theta[None])
        if self.extractor is not None:
            return lambda x: self.run(views, x[None])[0]
        layers = [(weight.squeeze(0), bias.flatten()) for weight, bias in views.layers]
        return partial(self.run, Views(None, layers, views.free.squeeze(0)))

    def outputs(self, policies: ThetaBatch, obs: Array) -> Array:
        """Outputs (policies, states, outputs) on flat observations (policies or 1, states, size)."""
        # Centring comes before the drop to single precision, which a large offset would not survive.
        inputs = self.normalizer.bound((obs - policies.mean[:, None]) * policies.scale[:, None])
        return self.run(self.views(policies.theta), cast(inputs, np.float32))

    def behaviour(self, policies: ThetaBatch, obs: th.Tensor) -> th.Tensor:
        """What the policies do on flat observations (states, size): (policies, states, features)."""
        chunk = max(_CHUNK_VALUES // (len(obs) * max(self.layout.size, *map(max, self.shapes))), 1)
        if len(policies.theta) > chunk:
            return th.cat([self.behaviour(piece, obs) for piece in policies.chunks(chunk)])
        return self.action_dist.behaviour(self.outputs(policies, obs[None]))

    def matches(self, other: Network) -> bool:
        """Whether a theta means the same to both."""
        if type(other) is not type(self):
            return False
        layouts = [
            (n.shapes, n.sizes, n.extractor_shapes, type(n.activation), type(n.action_dist)) for n in (self, other)
        ]
        return layouts[0] == layouts[1]

    def run(self, views: Views, x: Array, product: Callable = operator.matmul) -> Array:
        """``outputs`` on standardised observations, for callers that keep the views between calls."""
        if self.extractor is not None:
            x = self._extract(views.extractor, x)
        hidden = False
        for weight, bias in views.layers:
            x = product(self._activate(x) if hidden else x, weight)
            x += bias
            hidden = True
        if self.sizes[-1]:
            xp = namespace(x)
            x = xp.concatenate([x, views.free + xp.zeros_like(x[..., :1])], axis=-1)
        return x

    def _activate(self, x: Array) -> Array:
        if not isinstance(x, np.ndarray):
            return self.activation(x)
        x = x.astype(np.float32, copy=False)
        return self.numpy_activation(x) if self.numpy_activation else self.activation(th.from_numpy(x)).numpy()

    def _extract(self, weights: Array, x: Array) -> Array:
        assert self.extractor is not None
        if isinstance(x, np.ndarray):
            device = next(chain(self.extractor.parameters(), self.extractor.buffers()), th.empty(0)).device
            with th.no_grad():
                return to_numpy(self._extract(th.as_tensor(weights, device=device), th.as_tensor(x, device=device)))
        # A loop, because vmap refuses some modules and makes convolutions slower on a CPU.
        features = []
        for own, obs in zip(weights, x.expand(len(weights), -1, -1), strict=True):
            named = self.extractor_weights(own)
            features.append(th.func.functional_call(self.extractor, named, (self.layout.split(obs),)))
        return th.stack(features)

    def extractor_weights(self, values: th.Tensor) -> dict[str, th.Tensor]:
        """By name, from one theta's part for the extractor."""
        pieces = zip(self.extractor_shapes.items(), values.split(self.extractor_sizes), strict=True)
        return {name: piece.view(shape) for (name, shape), piece in pieces}

    def rebase(self, policies: ThetaBatch, mean: th.Tensor, scale: th.Tensor) -> th.Tensor:
        """
        The thetas that act as ``policies`` do when they read observations with other statistics.

        An extractor need not start with a dense layer, so its thetas are returned as they are.
        """
        if self.extractor:
            return policies.theta
        weight, bias = self.views(policies.theta).layers[0]
        weight = weight * (policies.scale / scale)[..., None]
        bias = bias + ((mean - policies.mean) * scale)[:, None] @ weight
        return th.cat(
            [weight.float().flatten(1), bias.float().flatten(1), policies.theta[:, self.slices[3].start :]], 1
        )

"""A user's module, called with any values of its trainable parameters."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pbvf.checks import check_finite, check_keys
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.observations import ObservationLayout

# Made-up observations on which a module is tried. Each is half as far from the space's middle as the last, since a
# space's bounds may be far wider than anything that a controller meets.
_N_TRIALS = 23
# From this many policies on, one vectorised call is faster than a loop.
_FEWEST_VECTORISED = 6


class Controller:
    """
    Holds a copy of the module, on the CPU and in evaluation mode, and checks that it can serve as a policy.

    :param bounds: For some parameters by name, a lower and an upper bound, either of which may be None.
    """

    def __init__(
        self, module: nn.Module, layout: ObservationLayout, observation_space: spaces.Space,
        action_space: spaces.Space, bounds: Mapping[str, Any],
    ) -> None:  # fmt: skip
        self.module, self.layout = copy.deepcopy(module).cpu().eval(), layout
        self.action_shape = action_space.shape or ()
        self.weights = {name: weight for name, weight in self.module.named_parameters() if weight.requires_grad}
        if not self.weights:
            raise ValueError("The module has no trainable parameters: wrap the values to tune in torch.nn.Parameter")
        self.sizes, self.dtype = [own.numel() for own in self.weights.values()], next(iter(self.weights.values())).dtype
        self.start = np.concatenate([to_numpy(own.float()).ravel() for own in self.weights.values()])
        check_finite("the module's parameters", self.start)
        self.low, self.high = self._read_bounds(bounds)
        self.is_bounded = bool(bounds)
        obs = th.as_tensor(_trial_obs(observation_space, layout))
        self._check_calls(obs, action_space)
        #: The parameters that no gradient reaches.
        self.rough = self._rough_parameters(obs)
        self.vectorises = False
        # Python's control flow on values, and NumPy, cannot be vectorised.
        with suppress(RuntimeError), th.no_grad():
            th.vmap(self.call)(th.as_tensor(self.start).expand(2, -1), obs.expand(2, -1, -1))
            self.vectorises = True

    def per_parameter(self, name: str, given: Mapping[str, Any], default: float) -> np.ndarray:
        """A value for each entry of theta, from numbers or arrays by parameter."""
        check_keys(name, given, self.weights)
        values = []
        for key, weight in self.weights.items():
            own = default if given.get(key) is None else given[key]
            try:
                own = np.broadcast_to(np.asarray(to_numpy(own) if th.is_tensor(own) else own, float), weight.shape)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"`{name}` for {key!r} must hold numbers, or arrays of its shape {tuple(weight.shape)}"
                ) from error
            if given.get(key) is not None and np.isnan(own).any():
                raise ValueError(f"Found NaN in `{name}` for {key!r}")
            values.append(own.ravel())
        return np.concatenate(values).astype(np.float32)

    def name_at(self, index: int | np.integer) -> str:
        return list(self.weights)[int(np.searchsorted(np.cumsum(self.sizes), index, "right"))]

    def _read_bounds(self, bounds: Mapping[str, Any]) -> list[np.ndarray]:
        check_keys("bounds", bounds, self.weights)
        for key, pair in bounds.items():
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise ValueError(f"`bounds` for {key!r} must be a pair such as (0, None), not {pair!r}")
        low, high = (
            self.per_parameter("bounds", {key: pair[side] for key, pair in bounds.items()}, default)
            for side, default in enumerate((-np.inf, np.inf))
        )
        for index in np.flatnonzero((self.start < low) | (self.start > high))[:1]:
            raise ValueError(
                f"The bounds of {self.name_at(index)!r}, ({low[index]:g}, {high[index]:g}), exclude its present value "
                f"{self.start[index]:g}"
            )
        return [low, high]

    def named(self, theta: th.Tensor) -> dict[str, th.Tensor]:
        if self.is_bounded:
            theta = theta.clamp(th.from_numpy(self.low), th.from_numpy(self.high))
        pieces = zip(self.weights.items(), theta.split(self.sizes), strict=True)
        return {name: piece.reshape(weight.shape).to(weight.dtype) for (name, weight), piece in pieces}

    def _actions(self, module: Callable, obs: th.Tensor) -> th.Tensor:
        actions = module(self.layout.restore(obs, self.dtype))
        if not isinstance(actions, (th.Tensor, np.ndarray)):
            raise ValueError(f"The module must return a tensor of actions, not a {type(actions).__name__}")
        if actions.shape != (wanted := (obs.shape[0], *self.action_shape)):
            raise ValueError(
                f"For {obs.shape[0]} observations the module must return actions of the shape {wanted}, "
                f"not {tuple(actions.shape)}"
            )
        return th.as_tensor(actions).reshape(obs.shape[0], -1)

    def call(self, theta: th.Tensor, obs: th.Tensor) -> th.Tensor:
        """Actions (states, action size) of one theta on flat observations, with whatever gradient the module has."""
        return self._actions(lambda own: th.func.functional_call(self.module, self.named(theta), (own,)), obs)

    def call_many(self, thetas: th.Tensor, obs: th.Tensor) -> th.Tensor:
        """The same for thetas (policies, parameters) on observations (policies or 1, states, size)."""
        obs = obs.expand(len(thetas), -1, -1)
        if self.vectorises and len(thetas) >= _FEWEST_VECTORISED:
            return th.vmap(self.call)(thetas, obs)
        return th.stack([self.call(theta, own) for theta, own in zip(thetas, obs, strict=True)])

    @th.no_grad()
    def load(self, theta: th.Tensor) -> None:
        """Give the module's own parameters these values, for ``act``."""
        for weight, piece in zip(self.weights.values(), self.named(theta).values(), strict=True):
            weight.copy_(piece)

    @th.no_grad()
    def act(self, obs: th.Tensor) -> th.Tensor:
        """``call`` with the loaded values, which spares swapping them in."""
        return self._actions(self.module, obs)

    def _check_calls(self, obs: th.Tensor, action_space: spaces.Space) -> None:
        try:
            actions = self.act(obs).double()
        except (RuntimeError, IndexError, KeyError, TypeError) as error:
            raise ValueError(f"The module cannot take a batch of this environment's observations: {error}") from error
        # Single precision sums a batch in another order than one row.
        close: dict[str, Any] = {
            "rtol": 1e-3,
            "atol": 1e-4 * float(actions.nan_to_num(0, 0, 0).abs().max()),
            "equal_nan": True,
        }
        if not th.allclose(actions, self.act(obs).double(), **close):
            raise ValueError(
                "The module gave other actions when it was called again. It must keep no state and draw no random "
                "numbers: put a clock or an integral into the observation, with a wrapper of the environment"
            )
        if not th.allclose(actions[:2], th.cat([self.act(row) for row in obs[:2, None]]).double(), **close):
            raise ValueError("The module's action for one observation must not depend on the rest of the batch")
        if not actions.isfinite().any():
            raise ValueError("The module's actions are NaN or infinite")
        if not isinstance(action_space, spaces.Box):
            for action in to_numpy(actions).reshape(-1, *self.action_shape):
                if (action % 1).any() or not action_space.contains(action.astype(action_space.dtype)[()]):
                    raise ValueError(f"The module's action {action} is not in the action space {action_space}")

    @th.enable_grad()
    def _rough_parameters(self, obs: th.Tensor) -> list[str]:
        """At the start and near it, since one parameter of zero can hide another's effect."""
        rng, reached = np.random.default_rng(0), np.zeros(len(self.start), bool)
        for size in 0, 0.01, 0.3:
            noise = size * rng.standard_normal(len(self.start), np.float32) * np.where(self.start, self.start, 1)
            # A parameter that starts on a bound is moved inwards.
            noise = np.where((self.start + noise < self.low) | (self.start + noise > self.high), -noise, noise)
            theta = th.as_tensor(self.start + noise).requires_grad_()
            # A module that goes through NumPy refuses tensors that need a gradient.
            with suppress(RuntimeError):
                actions = self.call(theta, obs)
                (gradient,) = th.autograd.grad(actions, theta, th.as_tensor(rng.random(actions.shape)).to(actions))
                reached |= to_numpy(gradient) != 0
        pieces = np.split(reached, np.cumsum(self.sizes)[:-1])
        return [name for name, own in zip(self.weights, pieces, strict=True) if not own.any()]


def _trial_obs(space: spaces.Space, layout: ObservationLayout) -> np.ndarray:
    space = copy.deepcopy(space)
    space.seed(0)
    obs = np.array([layout.flatten_one(space.sample()) for _ in range(_N_TRIALS)], float)
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    middles = [
        np.ravel(sum(np.where(part.bounded_below & part.bounded_above, end, 0) / 2 for end in (part.low, part.high)))
        if isinstance(part, spaces.Box)
        else np.zeros(width)
        for part, width in zip(parts, layout.widths, strict=True)
    ]
    middle, shares = np.concatenate(middles), 0.5 ** np.arange(_N_TRIALS)[:, None]
    return np.where(layout.adaptive, middle + (obs - middle) * shares, obs)

"""Observations of any supported space as flat vectors."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pbvf.checks import check_finite
from sb3_pbvf.policies.arrays import Array, cast, like, namespace

# All of a usual body's state, and so few that wide observations cost no more.
_MOST_TRACKED = 32


class Categories:
    """One-hot coding of a Discrete or MultiDiscrete space, whatever value it starts at."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        self.columns = np.repeat(np.arange(len(counts)), counts)
        self.values = np.concatenate([np.arange(n) for n in counts]) + np.ravel(space.start)[self.columns]

    def __call__(self, x: Array) -> Array:
        return cast(x[:, like(self.columns, x)] == like(self.values, x), np.uint8)


class _Part:
    """One key of a Dict space, or the whole of another space."""

    def __init__(self, space: spaces.Space, normalize_images: bool) -> None:
        if not isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
            raise ValueError(
                f"Unsupported observation space {space}: use Box, Discrete, MultiDiscrete, MultiBinary, "
                "or a Dict of these"
            )
        self.categories = Categories(space) if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)) else None
        self.space_shape, self.space_dtype = space.shape or (), space.dtype
        self.shape = (len(self.categories.values),) if self.categories else self.space_shape
        self.width = int(np.prod(self.shape))
        self.n_values = int(np.prod(self.space_shape))
        self.is_image = is_image_space(space, normalized_image=not normalize_images)
        # Standardising a pixel or an indicator would blow up the ones that are rarely lit.
        self.adaptive = isinstance(space, spaces.Box) and not self.is_image
        self.dtype: Any = space.dtype if isinstance(space, spaces.Box) else np.dtype(np.uint8)
        # VecNormalize gives fractions, and still declares the integer space.
        self.dtype = np.result_type(self.dtype, np.float32) if self.adaptive else self.dtype
        self.scale = 1 / 255 if self.is_image and normalize_images else 1.0

    def flatten(self, obs: Array) -> Array:
        obs = obs.reshape(-1, self.n_values)
        if self.categories:
            return self.categories(obs)
        return cast(obs, self.dtype) if obs.dtype is th.bool else obs

    def restore(self, flat_obs: th.Tensor, dtype: th.dtype) -> th.Tensor:
        if self.categories:
            columns, values = self.categories.columns, self.categories.values
            table = th.as_tensor((columns[:, None] == np.arange(self.n_values)) * values[:, None], dtype=th.float64)
            return (flat_obs.double() @ table).round().long().reshape(-1, *self.space_shape)
        # A copy, since a module may write to its input.
        return flat_obs.to(dtype, copy=True).reshape(-1, *self.space_shape)

    def unflatten(self, flat_obs: np.ndarray) -> np.ndarray:
        values = self.categories.values[flat_obs.nonzero()[1]] if self.categories else flat_obs
        values = values.reshape(len(flat_obs), *self.space_shape)
        declared = values.astype(self.space_dtype)
        return declared if declared.dtype.kind == "f" or np.array_equal(declared, values) else values


class ObservationLayout:
    """Flattens observations, at their full precision, and turns flat ones into a feature extractor's input."""

    def __init__(self, space: spaces.Space, normalize_images: bool = True) -> None:
        self.is_dict = isinstance(space, spaces.Dict)
        named = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        self.parts = {key: _Part(part, normalize_images) for key, part in named.items()}
        parts = list(self.parts.values())
        self.widths = [part.width for part in parts]
        self.size = sum(self.widths)
        self.dtype = np.result_type(*[part.dtype for part in parts])
        self.is_flat = isinstance(space, spaces.Box) and len(space.shape) == 1
        self.has_images = any(part.is_image for part in parts)
        self.adaptive = np.repeat([part.adaptive for part in parts], self.widths)
        #: The components that critics forecast and compare starts by.
        self.tracked = np.flatnonzero(self.adaptive)[:_MOST_TRACKED]
        self.categorical = np.repeat([part.categories is not None for part in parts], self.widths)
        self.n_categorical = sum(part.n_values for part in parts if part.categories)
        self.initial_scale = np.repeat([part.scale for part in parts], self.widths)

    @property
    def balancing_weights(self) -> np.ndarray:
        """For a critic's inputs. At full weight, an image's many pixels would drown an action's few numbers."""
        return np.repeat([part.width**-0.5 if part.is_image else 1 for part in self.parts.values()], self.widths)

    def categorical_groups(self) -> list[np.ndarray]:
        """The places of each discrete component's choices in a flat observation."""
        return [
            start + np.flatnonzero(part.categories.columns == column)
            for part, start in zip(self.parts.values(), np.cumsum([0, *self.widths]), strict=False)
            if part.categories
            for column in range(part.n_values)
        ]

    def flatten(self, obs: Any) -> Array:
        """Flat observations (observations, size), from one observation or a batch."""
        if not self.is_dict:
            return self.parts[""].flatten(obs)
        flat_obs = [part.flatten(obs[key]) for key, part in self.parts.items()]
        return namespace(flat_obs[0]).concatenate([cast(own, self.dtype) for own in flat_obs], axis=1)

    def flatten_one(self, obs: Any) -> np.ndarray:
        """One flat observation, from one that may hold plain Python numbers."""
        return self.flatten({key: np.asarray(obs[key]) for key in obs} if self.is_dict else np.asarray(obs))[0]

    def check(self, flat_obs: np.ndarray) -> None:
        """Refuse flat observations that no environment of this space gives."""
        check_finite("the observation", flat_obs)
        if self.n_categorical and (flat_obs[:, self.categorical].sum(1) != self.n_categorical).any():
            raise ValueError("A discrete observation is outside the observation space")

    def unflatten(self, flat_obs: np.ndarray) -> Any:
        """The batch of observations that these flat ones came from."""
        pieces = zip(self.parts.items(), np.split(flat_obs, np.cumsum(self.widths)[:-1], axis=1), strict=True)
        named = {key: part.unflatten(piece) for (key, part), piece in pieces}
        return named if self.is_dict else named[""]

    def restore(self, flat_obs: th.Tensor, dtype: th.dtype) -> Any:
        """``unflatten`` for a user's module: discrete values as integers, and all others in its ``dtype``."""
        if not self.is_dict:
            return self.parts[""].restore(flat_obs, dtype)
        pieces = zip(self.parts.items(), flat_obs.split(self.widths, dim=1), strict=True)
        return {key: part.restore(piece, dtype) for (key, part), piece in pieces}

    def split(self, flat_obs: th.Tensor) -> Any:
        """What SB3's ``preprocess_obs`` would hand to a feature extractor."""
        pieces = zip(self.parts.items(), flat_obs.split(self.widths, dim=1), strict=True)
        named = {key: piece.reshape(-1, *part.shape) for (key, part), piece in pieces}
        return named if self.is_dict else named[""]

"""Running observation statistics, saved with the policy."""

from typing import NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.observations import ObservationLayout


class Moments(NamedTuple):
    """Size, mean and summed squared deviation of a set of rows. Merging these stays exact at large offsets."""

    n: float
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Moments":
        # Measured from the first row, a constant component has a variance of exactly zero.
        shifted = np.subtract(rows, rows[0], dtype=np.float64)
        offset = shifted.sum(0) / len(rows)
        shifted -= offset
        return cls(len(rows), rows[0] + offset, np.einsum("ij,ij->j", shifted, shifted))

    def merge(self, other: "Moments") -> "Moments":
        if self.n == 0:
            return other
        n, gap = self.n + other.n, other.mean - self.mean
        return Moments(
            n, self.mean + gap * (other.n / n), self.squares + other.squares + gap * gap * (self.n * other.n / n)
        )


class Normalizer(nn.Module):
    """Holds the ``mean`` and ``scale`` with which a policy reads a row: ``(row - mean) * scale``."""

    count: th.Tensor
    mean: th.Tensor
    squares: th.Tensor
    scale: th.Tensor
    frozen: th.Tensor

    def __init__(self, layout: ObservationLayout, enabled: bool) -> None:
        super().__init__()
        self.adaptive = layout.adaptive & enabled
        self.active = bool(self.adaptive.any())
        self.initial_scale = layout.initial_scale
        self.register_buffer("count", th.zeros((), dtype=th.float64))
        self.register_buffer("mean", th.zeros(layout.size, dtype=th.float64))
        self.register_buffer("squares", th.zeros(layout.size, dtype=th.float64))
        self.register_buffer("scale", th.tensor(layout.initial_scale))
        self.register_buffer("frozen", th.tensor(False))

    def freeze(self) -> None:
        """Keep the statistics as they are for good, so that weights made for them keep their meaning."""
        self.frozen.fill_(True)

    def observe(self, rows: np.ndarray) -> None:
        if self.active:
            self.update(Moments.of(rows))

    def prime(self, rows: np.ndarray) -> None:
        """Centre on the first observation, so that even the first policies read a large offset as a small number."""
        if not self.count:
            self.observe(rows[:1])

    def update(self, moments: Moments) -> None:
        if not self.active or self.frozen:
            return
        n, mean, squares = Moments(float(self.count), to_numpy(self.mean), to_numpy(self.squares)).merge(moments)
        std = np.sqrt(squares / n)
        # A spread at the level of rounding errors is no signal, and must not be magnified.
        varies = self.adaptive & (std > 1e-13 * np.abs(mean) + 1e-12)
        scale = np.divide(1.0, std, out=self.initial_scale.copy(), where=varies)
        self.count.fill_(n)
        for buffer, value in (self.mean, mean * self.adaptive), (self.squares, squares), (self.scale, scale):
            buffer.copy_(th.from_numpy(value))

"""Running observation statistics, saved with the policy."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.interrupts import complete
from sb3_pbvf.policies.arrays import Array, namespace, to_numpy
from sb3_pbvf.policies.observations import ObservationLayout

#: Standardised observations are clipped here, as in SB3's ``VecNormalize``.
CLIP = 10.0
# No disturbance moves a signal by this many deviations. It is a glitch, or a constant that only jittered in training.
_IMPLAUSIBLE = 1000.0
#: Observations that statistics need before anything is judged implausible, or any log is read, by them.
TRUSTED_COUNT = 200
# An outlier enters the statistics at this many deviations. Values that come more often than once in its square still
# widen the scale until it holds them.
_WINSOR = 30.0
# The fewest observations whose median and spread can outvote an outlier.
_QUORUM = 8
# With this exponent, the rare value of a mostly constant component reads as about 1 if it comes one time in ten, 0.5 if
# one in a hundred, and 0.15 if one in twenty thousand: the less training has seen of it, the less it can do.
_RARITY_EXPONENT = 0.75
# A spread at the level of rounding errors, relative and absolute, is no signal and must not be magnified.
_ROUNDING = 1e-13, 1e-12


class Normalizer(nn.Module):
    """
    Holds the ``mean`` and ``scale`` with which a policy reads an observation: ``(obs - mean) * scale``.

    Rare values can neither swamp a policy nor hide a signal from it: outliers count little in the statistics, a
    component that is mostly constant is scaled down, and what training never came near is clipped or ignored.
    """

    count: th.Tensor
    mean: th.Tensor
    squares: th.Tensor
    scale: th.Tensor
    #: Each component's most common value, if more than half of the observations share one, and how often it came.
    usual: th.Tensor
    n_usual: th.Tensor
    #: Standardised values beyond this read as the mean. Where it is infinite, they are not clipped either.
    limit: th.Tensor
    #: Standardised values are clipped here, unless they have no ``limit``.
    clip: th.Tensor
    #: The lower and the upper clip of each component.
    clips: th.Tensor
    frozen: th.Tensor
    #: Whether the weights are a user's own, which must keep their behaviour as the statistics change.
    anchored: th.Tensor

    def __init__(self, layout: ObservationLayout, enabled: bool) -> None:
        super().__init__()
        self.adaptive = layout.adaptive & enabled
        self.active = bool(self.adaptive.any())
        self.initial_scale = layout.initial_scale
        self.register_buffer("count", th.zeros((), dtype=th.float64))
        for name in "mean", "squares", "usual", "n_usual":
            self.register_buffer(name, th.zeros(layout.size, dtype=th.float64))
        self.register_buffer("scale", th.tensor(layout.initial_scale))
        self.register_buffer("limit", th.full((layout.size,), th.inf, dtype=th.float64))
        self.register_buffer("clip", th.tensor(CLIP, dtype=th.float64))
        self.register_buffer("frozen", th.tensor(False))
        self.register_buffer("anchored", th.tensor(False))
        self.register_buffer("clips", th.zeros(2, layout.size, dtype=th.float64), persistent=False)
        self._cache_bounds()

    def _cache_bounds(self) -> None:
        limit = to_numpy(self.limit).copy()
        high = np.where(np.isfinite(limit), np.minimum(limit, float(self.clip)), np.inf)
        self.clips.copy_(th.from_numpy(np.stack([-high, high])))
        #: For NumPy: the limit and the upper clip, or None if nothing is bounded.
        self.bounds = (limit, high) if np.isfinite(limit).any() else None

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # Format 1 had no limits, and so acts as it did.
        for name, value in ("usual", 0.0), ("n_usual", 0.0), ("limit", th.inf), ("anchored", False), ("clip", CLIP):
            if prefix + "count" in state_dict:
                state_dict.setdefault(prefix + name, th.full_like(getattr(self, name), value))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._cache_bounds()

    def bound(self, standardised: Array) -> Array:
        """Clip unusual values, and read implausible ones as the mean."""
        if self.bounds is None:
            return standardised
        limit: Array
        high: Array
        limit, high = self.bounds
        if not isinstance(standardised, np.ndarray):
            limit, (low, high) = self.limit, self.clips
        elif np.count_nonzero(np.abs(standardised) > high):
            low = -high
        else:
            return standardised
        return namespace(standardised).where(abs(standardised) > limit, 0.0, standardised.clip(low, high))

    def forward(self, obs: th.Tensor) -> th.Tensor:
        """Flat observations as the current policy reads them, in double precision."""
        return self.bound((obs - self.mean) * self.scale)

    def freeze(self) -> None:
        """Keep the statistics as they are for good, so that weights made for them keep their meaning."""
        self.frozen.fill_(True)

    def anchor(self) -> None:
        """Mark the weights as a user's own. Statistics that are still too young to trust no longer clip their input."""
        self.anchored.fill_(True)
        if self.count < TRUSTED_COUNT and not self.frozen:
            self.adopt({"limit": np.full(len(self.adaptive), np.inf)})

    def observe(self, obs: np.ndarray) -> None:
        """Add flat observations to the statistics."""
        if self.active and not self.frozen:
            statistics = self.statistics_with(obs)
            complete(lambda: self.adopt(statistics))

    def adopt(self, statistics: dict[str, np.ndarray]) -> None:
        for name, value in statistics.items():
            self._buffers[name].copy_(th.from_numpy(value))  # type: ignore[union-attr]
        if "limit" in statistics:
            self._cache_bounds()

    def statistics_with(self, obs: np.ndarray) -> dict[str, np.ndarray]:
        """The buffers' values once ``obs`` are added."""
        old = {name: to_numpy(buffer) for name, buffer in self._buffers.items() if buffer is not None}
        n_old, n = float(old["count"]), float(old["count"]) + len(obs)
        obs = _winsorise(obs.astype(np.float64), n_old, old["mean"], old["scale"], old["squares"] > 0)
        mean, squares = _merge_moments(obs, n_old, old["mean"], old["squares"])
        usual, n_usual = _count_usual(obs, n, old["usual"], old["n_usual"])
        std = np.sqrt(squares / n)
        varies = self.adaptive & (std > _ROUNDING[0] * np.abs(mean) + _ROUNDING[1])
        rarity = np.minimum(2 * np.maximum(n - n_usual, 1) / n, 1) ** _RARITY_EXPONENT
        scale = np.divide(rarity, std, out=self.initial_scale.copy(), where=varies)
        new = {"count": np.array(n), "mean": mean * self.adaptive, "squares": squares, "scale": scale}
        new |= {"usual": usual, "n_usual": n_usual}
        # A law that a user wrote for raw observations holds for all of them.
        if not (old["anchored"] and self.bounds is None):
            limit = np.where(
                self.adaptive, _IMPLAUSIBLE * varies if n >= TRUSTED_COUNT else np.finfo(float).max, np.inf
            )
            if (limit != old["limit"]).any():
                new["limit"] = limit
        return new


def _winsorise(obs: np.ndarray, n: float, mean: np.ndarray, scale: np.ndarray, varied: np.ndarray) -> np.ndarray:
    """Pull in the values that lie far from both the earlier observations and the bulk of these."""
    reach = _WINSOR / scale * (varied & (n >= _QUORUM))
    if (np.abs(obs - mean) <= reach).all():
        return obs
    low, high = np.where(reach > 0, mean - reach, np.inf), np.where(reach > 0, mean + reach, -np.inf)
    if len(obs) >= _QUORUM:
        first, last = np.sort(obs, 0)[[len(obs) // _QUORUM, -1 - len(obs) // _QUORUM]]
        margin = _WINSOR * (last - first) / 2
        low, high = np.minimum(low, first - margin), np.maximum(high, last + margin)
    # Beside a constant, any other value is the component's whole signal.
    return np.where(low < high, np.minimum(np.maximum(obs, low), high), obs)


def _merge_moments(obs: np.ndarray, n: float, mean: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the summed squared deviations of ``n`` earlier observations and these. Exact at any offset."""
    # Measured from the first row, a constant component has a variance of exactly zero.
    shifted = obs - obs[0]
    offset = shifted.sum(0) / len(obs)
    shifted -= offset
    gap, share = obs[0] + offset - mean, len(obs) / (n + len(obs))
    return mean + gap * share, squares + np.einsum("ij,ij->j", shifted, shifted) + gap * gap * (n * share)


def _count_usual(obs: np.ndarray, n: float, usual: np.ndarray, n_usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Follow each component's majority value. One that loses its majority gives way to a new one."""
    n_usual, candidate = n_usual + (obs == usual).sum(0), obs[len(obs) // 2]
    replaced = (2 * n_usual < n) & (candidate != usual)
    return np.where(replaced, candidate, usual), np.where(replaced, (obs == candidate).sum(0), n_usual)

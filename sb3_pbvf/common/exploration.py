"""Noise in parameter space."""

import numpy as np
import torch as th

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.network import Network, Policies


def output_change(network: Network, policy: Policies, directions: np.ndarray, rows: np.ndarray) -> float:
    """The root mean square change of the outputs on ``rows``, per unit moved along the directions."""
    step = 0.1
    thetas = np.concatenate([policy.theta, policy.theta + step * directions])
    outputs = network.outputs(policy._replace(theta=thetas), rows[None])
    return float(np.sqrt(np.square(outputs[1:] - outputs[0]).mean())) / step


class Perturber:
    """
    Draws policies around the current one.

    :param scale_noise: Scale the noise by each unit's fan-in, and then as a whole so that ``std`` is the typical
        change of the policy's outputs: one setting then suits any architecture. Otherwise every parameter gets
        ``std``, as in the paper.
    """

    def __init__(self, policy: ThetaPolicy, scale_noise: bool, rng: np.random.Generator) -> None:
        self.policy, self.network, self.rng = policy, policy.network, rng
        self.shape = self.network.fan_in_scale() if scale_noise else np.ones(self.network.size, np.float32)
        self.full_shape, self.is_bias = self.shape, np.zeros(self.network.size, bool)
        for _, bias in self.network.views(self.is_bias[None]).layers:
            bias[...] = True
        # On standardised observations, fan-in scaling alone calibrates a linear policy.
        self.calibrates = scale_noise and not (self.network.is_linear and policy.normalizer.adaptive.all())
        self.sensitivity: float | None = None if self.calibrates else 1.0

    def scale_biases(self, share: float) -> None:
        """Give the dense layers' biases this share of their usual noise."""
        self.shape = np.where(self.is_bias, self.full_shape * share, self.full_shape)

    def _directions(self, n: int) -> np.ndarray:
        return self.rng.standard_normal((n, self.network.size), np.float32) * self.shape

    def begin(self, first_rows: np.ndarray, typical_rows: np.ndarray | None) -> None:
        """Get ready to draw, from the observations after a reset and, if there are any, typical ones."""
        self.policy.prime(first_rows)
        self.calibrate(self.policy.plausible_rows(16, self.rng) if typical_rows is None else typical_rows)

    def calibrate(self, rows: np.ndarray) -> None:
        """Track how far a unit of noise moves the outputs on some typical observations."""
        if self.calibrates:
            directions = self._directions(1 if self.sensitivity else 8)
            measured = output_change(self.network, self.policy.snapshot(), directions, rows)
            if 0 < measured < np.inf:
                self.sensitivity = float(np.sqrt(0.8 * (self.sensitivity or measured) ** 2 + 0.2 * measured**2))

    def noise(self, n: int, std: float, mirrored: bool) -> np.ndarray:
        """``n`` perturbations, rounded up to whole pairs of opposite sign if ``mirrored``."""
        noise = self._directions((n + 1) // 2 if mirrored else n)
        noise *= std / (self.sensitivity or 1.0)
        return np.stack([noise, -noise], 1).reshape(-1, noise.shape[1]) if mirrored else noise

    def step(self, gradient: np.ndarray, length: float, rows: np.ndarray) -> None:
        """Move the policy along a gradient (1, parameters) in the noise's own metric, by ``length`` in its units."""
        direction = gradient.astype(np.float64) * self.shape
        if not (norm := np.sqrt(np.square(direction).mean())):
            return
        direction = (direction * self.shape / norm).astype(np.float32)
        if self.calibrates:
            # A gradient moves the outputs far more than noise of its size does, so it is measured smaller.
            direction *= 0.1
            direction /= max(output_change(self.network, self.policy.snapshot(), direction, rows), 1e-6)
        self.policy.theta.data.add_(th.as_tensor(direction[0], device=self.policy.device) * length)

    def draw(self, std: float, mirrored: bool) -> list[Policies]:
        """One policy, or a mirrored pair."""
        centre = self.policy.snapshot()
        return [centre._replace(theta=centre.theta + noise) for noise in self.noise(1, std, mirrored)]

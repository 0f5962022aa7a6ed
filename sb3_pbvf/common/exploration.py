"""Noise in parameter space."""

import numpy as np

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.network import Network, ThetaBatch

# How far along a direction its effect is measured: clear of rounding errors, and short enough to be nearly linear.
_PROBE_LENGTH = 0.1
# The first calibration averages several directions on a few made-up states. Later ones add one direction each to a
# running mean with this weight, which follows the policy within about five updates.
_FIRST_DIRECTIONS, _FIRST_STATES, _CALIBRATION_RATE = 8, 16, 0.2


def output_change(network: Network, policy: ThetaBatch, directions: np.ndarray, obs: np.ndarray) -> float:
    """The root mean square change of the outputs on ``obs``, per unit moved along the directions."""
    thetas = np.concatenate([policy.theta, policy.theta + _PROBE_LENGTH * directions])
    outputs = network.outputs(policy._replace(theta=thetas), obs[None])
    return float(np.sqrt(np.square(outputs[1:] - outputs[0]).mean())) / _PROBE_LENGTH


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
        self.scale_noise, self.unit = scale_noise, 1.0
        self.is_bias, self.is_last, self.is_hidden_dense, self.is_hidden = np.zeros((4, self.network.size), bool)
        for _, bias in self.network.views(self.is_bias[None]).layers:
            bias[...] = True
        first, last, free = (self.network.slices[index].start for index in (1, -3, -1))
        self.is_last[last:free], self.is_hidden_dense[first:last], self.is_hidden[:last] = True, True, True
        self.calibrates = scale_noise and not self.network.is_calibrated
        self.sensitivity: float | None = None if self.calibrates else 1.0

    def reshape(self, bias_share: float, unit: float, factors: np.ndarray | None = None) -> None:
        """
        Give the dense layers' biases this share of their usual noise.

        :param unit: The size of the outputs. The smaller it is, the less the hidden layers move them.
        :param factors: On each parameter's noise.
        """
        full_shape = self.network.fan_in_scale() if self.scale_noise else np.ones_like(self.shape)
        self.unit = unit if self.calibrates else 1.0
        self.shape = np.where(self.is_bias, full_shape * bias_share, full_shape)
        self.shape[self.is_hidden] /= self.unit
        if factors is not None:
            self.shape *= factors

    def _directions(self, n: int) -> np.ndarray:
        return self.rng.standard_normal((n, self.network.size), np.float32) * self.shape

    def typical(self, obs: np.ndarray | None) -> np.ndarray:
        """Visited observations, or made-up ones if there are none yet."""
        return self.policy.plausible_obs(_FIRST_STATES, self.rng) if obs is None else obs

    def begin(self, first_obs: np.ndarray, typical_obs: np.ndarray | None, unit: float) -> None:
        """Get ready to draw outputs of this size, from the observations after a reset and any typical ones."""
        self.policy.prime(first_obs)
        self.reshape(1.0, unit)
        self.calibrate(self.typical(typical_obs))

    def calibrate(self, obs: np.ndarray | None, centre: ThetaBatch | None = None) -> None:
        """Track how far a unit of noise moves the outputs of ``centre``, or of the policy, on typical observations."""
        if self.calibrates:
            obs, directions = self.typical(obs), self._directions(1 if self.sensitivity else _FIRST_DIRECTIONS)
            centre = centre or self.policy.snapshot()
            measured = output_change(self.network, centre, directions * self.unit, obs) / self.unit
            if 0 < measured < np.inf:
                kept = (1 - _CALIBRATION_RATE) * (self.sensitivity or measured) ** 2
                self.sensitivity = float(np.sqrt(kept + _CALIBRATION_RATE * measured**2))

    def noise(self, n: int, std: float, mirrored: bool) -> np.ndarray:
        """``n`` perturbations, rounded up to whole pairs of opposite sign if ``mirrored``."""
        noise = self._directions((n + 1) // 2 if mirrored else n)
        noise *= std / (self.sensitivity or 1.0)
        return np.stack([noise, -noise], 1).reshape(-1, noise.shape[1]) if mirrored else noise

    def draw(self, std: float, mirrored: bool, centre: ThetaBatch | None = None) -> list[ThetaBatch]:
        """One policy, or a mirrored pair, around ``centre`` or the policy."""
        return self.around(centre or self.policy.snapshot(), self.noise(1, std, mirrored))

    def around(self, centre: ThetaBatch, noise: np.ndarray) -> list[ThetaBatch]:
        # An array each, or a kept policy would hold its mirror image in memory too.
        return [centre._replace(theta=self.network.project(centre.theta + own)) for own in noise]

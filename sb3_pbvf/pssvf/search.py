"""PSSVF's search: its noise and its step, and how they adapt."""

import numpy as np
import torch as th

from sb3_pbvf.common.exploration import Perturber, output_change
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.episodes import EpisodeMemory, states_of

# The biases' share of their noise at the start: little, but enough for the critic to learn which way they should go.
_FIRST_BIAS_SHARE = 0.1
# The newest episodes, whose states stand for those that the policy visits. They hold 64 states.
_TYPICAL_EPISODES = 8
# A gradient moves the outputs far more than noise of its size does, so its effect is measured at this share of it.
_GRADIENT_PROBE = 0.1


class Search:
    """Draws the policies that run, and moves the current one. The arguments are PSSVF's."""

    def __init__(
        self, perturber: Perturber, memory: EpisodeMemory, mirrored: bool, bias_warmup: int, normalize_step: bool
    ) -> None:
        self.perturber, self.policy, self.memory = perturber, perturber.policy, memory
        self.mirrored, self.bias_warmup, self.normalize_step = mirrored, bias_warmup, normalize_step
        self.drawn: list[ThetaBatch] = []

    def _typical_obs(self) -> np.ndarray:
        return states_of(self.memory.episodes[-_TYPICAL_EPISODES:])

    def _warm_biases(self) -> None:
        """A constant action brings quick small gains, which trap a search before it has found any feedback."""
        progress = self.memory.n_seen / self.bias_warmup if self.bias_warmup else 1.0
        self.perturber.scale_biases(min(max(progress**2, _FIRST_BIAS_SHARE), 1.0))

    def begin(self, first_obs: np.ndarray) -> None:
        self.drawn = []
        self._warm_biases()
        self.perturber.begin(first_obs, self._typical_obs() if self.memory else None)

    def adapt(self) -> None:
        """Fit the noise to the policy as it now is."""
        self._warm_biases()
        self.perturber.calibrate(self._typical_obs())

    def draw(self, std: float) -> ThetaBatch:
        self.drawn = self.drawn or self.perturber.draw(std, self.mirrored)
        return self.drawn.pop()

    def step(self, gradient: th.Tensor, length: float) -> None:
        """Move along a gradient (1, parameters): by ``length`` in the noise's own metric, or as the optimizer does."""
        policy, shape = self.policy, self.perturber.shape
        if not self.normalize_step:
            policy.theta.grad = -gradient[0]
            return policy.optimizer.step()
        direction = to_numpy(gradient).astype(np.float64) * shape
        if not (norm := np.sqrt(np.square(direction).mean())):
            return
        direction = (direction * shape / norm).astype(np.float32)
        if self.perturber.calibrates:
            direction *= _GRADIENT_PROBE
            direction /= max(output_change(policy.network, policy.snapshot(), direction, self._typical_obs()), 1e-6)
        policy.theta.data.add_(th.as_tensor(direction[0], device=policy.device) * length)

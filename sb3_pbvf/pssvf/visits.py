"""Credits an episode's return to what its policy did in the states that it really met."""

import numpy as np
import torch as th

from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.episodes import Episode

# Of the kernel between states: its squared width, as a share of the probing states' mean squared distance.
_WIDTH = 0.5
# Directions of the probing states' covariance that are weaker than this share of the strongest are damped.
_RIDGE = 1e-3


def _squared(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(a).sum(-1)[..., None] + np.square(b).sum(-1) - 2 * a @ b.T, 0)


class VisitFeatures:
    """
    φ = Σₜ ψ(sₜ) ⊗ (π̃(sₜ) − π(sₜ)), over an episode's kept states, for features ψ of a state and the centre π.

    By the performance difference lemma, a return differs from the centre's by the advantages of the actions taken. To
    first order that is linear in φ. A policy that has not run gets the φ of an episode through the probing states.
    """

    def __init__(self, policy: ThetaPolicy, probes: th.Tensor) -> None:
        self.policy, (_, self.mean, self.scale) = policy, policy.snapshot()
        self.probes = self._standardise(to_numpy(probes))
        self.width = _WIDTH * _squared(self.probes, self.probes).mean() or 1.0
        self.size = np.square(self.probes).sum(1).mean() or 1.0
        kernel = self._kernel(self.probes)
        strengths, directions = np.linalg.eigh(kernel)
        self.basis = directions / np.sqrt(strengths + _RIDGE * strengths[-1])
        #: φ as a linear map (features, probing states) of the change of behaviour in the probing states.
        self.of_probes = th.as_tensor((kernel @ self.basis).T / len(kernel), dtype=th.float32, device=policy.device)
        self.cache: dict[Episode, np.ndarray] = {}

    def _standardise(self, obs: np.ndarray) -> np.ndarray:
        return self.policy.normalizer.bound((obs - self.mean) * self.scale)

    def _kernel(self, states: np.ndarray) -> np.ndarray:
        """A smooth part, and a linear one for feedback gains."""
        return np.exp(-_squared(states, self.probes) / self.width) + states @ self.probes.T / self.size

    def of_episodes(self, episodes: list[Episode], centre: ThetaBatch) -> th.Tensor:
        """(episodes, features). Each episode keeps the centre that it was first held against."""
        if new := [episode for episode in episodes if episode not in self.cache]:
            network, states = self.policy.network, np.array([episode.states for episode in new])
            own = network.outputs(ThetaBatch.join([episode.policy for episode in new]), states)
            central = network.outputs(centre, states.reshape(1, -1, states.shape[-1])).reshape(own.shape)
            both = th.as_tensor(np.array([own, central]), device=self.policy.device)
            own, central = to_numpy(self.policy.action_dist.behaviour(both))
            features = (self._kernel(self._standardise(states)) @ self.basis).transpose(0, 2, 1) @ (own - central)
            self.cache.update(
                zip(new, features.reshape(len(new), -1).astype(np.float32) / states.shape[1], strict=True)
            )
        return th.as_tensor(np.array([self.cache[episode] for episode in episodes]), device=self.policy.device)

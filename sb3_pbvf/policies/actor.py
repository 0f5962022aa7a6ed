"""The rollout path: one theta per sub-environment, in NumPy, where each call costs about 3% of a CartPole step."""

import copy
from operator import le
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_pbvf.policies.arrays import clip
from sb3_pbvf.policies.box_distributions import BoxDistribution
from sb3_pbvf.policies.module_network import ModuleNetwork
from sb3_pbvf.policies.network import Network, ThetaBatch, Views

# Up to this many values, Python compares them with their bounds faster than NumPy does.
_FEW_VALUES = 48


class ActionNoise(NamedTuple):
    """What training adds to a policy's own actions, in the action distribution's units."""

    #: Of Gaussian noise on continuous actions, or on the logits of discrete ones.
    std: float = 0.0
    #: Continuous actions are then clipped here.
    limit: float | None = None


class Actor:
    """Acts in all environments at once. The layer views are cut once, and new policies are written under them."""

    def __init__(self, network: Network, n_envs: int, rng: np.random.Generator) -> None:
        self.network, self.action_dist, self.rng = network, network.action_dist, rng
        self.noise, self.is_plain = ActionNoise(), True
        self.stochastic, self.mode = self.action_dist.stochastic, self.action_dist.mode
        self.theta = np.zeros((n_envs, network.size), np.float32)
        self.to_env = self.action_dist.sender(exact=True)
        self._allocate(n_envs)

    def _allocate(self, n_envs: int) -> None:
        network = self.network
        self.mean, self.scale = np.zeros((2, n_envs, 1, network.layout.size))
        # With the statistics folded into it, a dense first layer reads raw observations from `low` to `high`.
        self.reads_raw, (n_inputs, width) = network.extractor is None, network.shapes[0]
        self.raw_layer = np.zeros((n_envs, n_inputs * self.reads_raw, width)), np.zeros((n_envs, 1, width))
        self.low, self.high = np.zeros((2, n_envs, network.layout.size))
        self.is_small = n_envs == 1 and self.reads_raw and n_inputs <= _FEW_VALUES
        self._cut_views()

    def _cut_views(self) -> None:
        self.views = self.network.views(self.theta)
        self.raw_views = self.views._replace(layers=[self.raw_layer, *self.views.layers[1:]])
        if self.is_small:
            # A plain matrix product takes less than half the time of a batched one.
            layers = [(weight[0], bias[0]) for weight, bias in self.raw_views.layers]
            self.raw_views = Views(None, layers, self.views.free[0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy of a view is no view of the copy.
        vars(self).update(state)
        self._cut_views()

    def set_noise(self, noise: ActionNoise) -> None:
        if noise != self.noise:
            self.noise, self.is_plain = noise, noise == ActionNoise()
            self.to_env = self.action_dist.sender(exact=self.is_plain)

    def assign(self, index: int, policy: ThetaBatch) -> None:
        self.theta[index], self.mean[index], self.scale[index] = policy
        if self.reads_raw:
            (weights, biases), (raw_weights, raw_biases) = self.views.layers[0], self.raw_layer
            raw_weights[index] = weights[index] * policy.scale.T
            raw_biases[index] = biases[index] - policy.mean @ raw_weights[index]
            bounds = self.network.normalizer.bounds
            reach = (np.inf if bounds is None else bounds[1]) / policy.scale
            self.low[index], self.high[index] = policy.mean - reach, policy.mean + reach
            if self.is_small:
                self.low_list, self.high_list = self.low[0].tolist(), self.high[0].tolist()

    def act(self, obs: np.ndarray) -> np.ndarray:
        """Actions (environments, action size) in the distribution's units, for flat observations."""
        if (
            self.is_small
            and all(map(le, self.low_list, own := obs.tolist()[0], strict=True))
            and all(map(le, own, self.high_list, strict=True))
        ):
            outputs = self.network.run(self.raw_views, obs, np.ndarray.dot)
        elif self.reads_raw and not self.is_small and not np.count_nonzero((obs < self.low) | (obs > self.high)):
            outputs = self.network.run(self.raw_views, obs[:, None])[:, 0]
        else:
            inputs = self.network.normalizer.bound((obs[:, None] - self.mean) * self.scale)
            outputs = self.network.run(self.views, inputs.astype(np.float32))[:, 0]
        return self._choose(outputs)

    def _choose(self, outputs: np.ndarray) -> np.ndarray:
        if self.is_plain:
            return self.action_dist.sample(outputs, self.rng) if self.stochastic else self.mode(outputs)
        actions, limit = self.action_dist.explore(outputs, self.noise.std, self.rng), self.noise.limit
        return actions if limit is None else actions.clip(-limit, limit)


class ModuleActor(Actor):
    """For a user's module. With one environment, a copy of the module holds the running policy's values."""

    network: ModuleNetwork

    def _allocate(self, n_envs: int) -> None:
        self.controller = copy.deepcopy(self.network.controller) if n_envs == 1 and not self.stochastic else None

    def _cut_views(self) -> None:
        """It has none."""

    def assign(self, index: int, policy: ThetaBatch) -> None:
        self.theta[index] = policy.theta
        if self.controller is not None:
            self.controller.load(th.from_numpy(self.theta[0]))

    def act(self, obs: np.ndarray) -> np.ndarray:
        if self.controller is None:
            return self._choose(self.network.outputs(ThetaBatch(self.theta, None, None), obs[:, None])[:, 0])
        actions, dist = self.controller.act(th.from_numpy(obs)), self.network.action_dist
        if isinstance(dist, BoxDistribution):
            return self._choose(clip(dist.from_env(actions.numpy()), *dist.own_bounds))
        return self._choose(dist.outputs_for(actions).numpy())


def make_actor(network: Network, n_envs: int, rng: np.random.Generator) -> Actor:
    return (ModuleActor if isinstance(network, ModuleNetwork) else Actor)(network, n_envs, rng)

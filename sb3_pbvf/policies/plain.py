"""A trained policy as an ordinary module, whose weights read in the environment's own units."""

import copy
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pbvf.policies.box_distributions import BoxDistribution
from sb3_pbvf.policies.network import Network


class PlainPolicy(nn.Module):
    """
    Maps a batch of raw observations to the deterministic actions.

    ``layers`` reads raw observations, unless there is an ``extractor``. For continuous actions it gives an action in
    the environment's units, which ``tanh`` then bends, or a clip cuts, to the bounds. So a linear policy's
    ``layers[0].weight`` holds its gains. The layers are in double precision, in which a large offset cancels.
    """

    centre: th.Tensor
    radius: th.Tensor

    @th.no_grad()
    def __init__(self, network: Network, theta: th.Tensor) -> None:
        super().__init__()
        self.layout, self.action_dist = network.layout, copy.deepcopy(network.action_dist).cpu()
        self.normalizer, views = copy.deepcopy(network.normalizer).cpu(), network.views(theta.cpu().double()[None])
        self.extractor = copy.deepcopy(network.extractor)
        layers: list[nn.Module] = []
        for weight, bias in views.layers:
            layer = nn.utils.skip_init(nn.Linear, *weight.shape[1:], dtype=th.float64)
            layer.load_state_dict({"weight": weight[0].T, "bias": bias[0, 0]})
            layers += [layer, copy.deepcopy(network.activation)]
        self.layers, first, last = nn.Sequential(*layers[:-1]), layers[0], layer
        self.register_buffer("free", views.free[0].clone())
        if self.extractor is None:
            assert isinstance(first, nn.Linear)
            first.weight *= self.normalizer.scale
            first.bias.sub_(first.weight @ self.normalizer.mean)
        else:
            for name, values in network.extractor_weights(views.extractor[0]).items():
                self.extractor.cpu().get_parameter(name).requires_grad_().copy_(values)
        centre, radius, dist = np.zeros(last.out_features), np.ones(last.out_features), self.action_dist
        if isinstance(dist, BoxDistribution):
            means = dist.mean_outputs
            centre[means], radius[means] = (np.resize(own, len(centre[means])) for own in (dist.centre, dist.divisor))
        self.register_buffer("centre", th.tensor(centre))
        self.register_buffer("radius", th.tensor(radius))
        last.weight *= self.radius[:, None]
        last.bias.mul_(self.radius).add_(self.centre)

    def forward(self, obs: Any) -> th.Tensor:
        normalizer = self.normalizer
        # Values far from all that training saw are clipped, as in `predict`.
        x = normalizer(self.layout.flatten(obs))
        if self.extractor is None:
            x = x / normalizer.scale + normalizer.mean
        else:
            x = self.extractor(self.layout.split(x.float()))
        outputs = (self.layers(x.to(self.centre.dtype)) - self.centre) / self.radius
        outputs = th.cat([outputs, self.get_buffer("free").expand(outputs.shape[0], -1)], 1)
        return self.action_dist.to_env(self.action_dist.mode(outputs))

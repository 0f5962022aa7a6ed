"""A user's module in the place of the dense layers: its forward pass, its gradient, and its parameters' scales."""

import zlib
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.policies.arrays import Array, like, to_numpy
from sb3_pbvf.policies.box_distributions import BoxDistribution
from sb3_pbvf.policies.controller import Controller
from sb3_pbvf.policies.distributions import ChoiceDistribution
from sb3_pbvf.policies.network import Network, ThetaBatch, Views
from sb3_pbvf.policies.normalizer import Normalizer

# Up to so many parameters are measured and differenced one by one. Beyond that, large tensors are measured whole, and
# differences are taken along so many random directions.
_MOST_SINGLY, _SMALL_TENSOR, _N_DIRECTIONS = 256, 16, 64
# A scale is measured at a step that changes the outputs by this share of their size, which counts as at least the
# second number. The search for that step stops within a factor of two, and changes it by at most the factor per try.
_PROBE_SHARE, _LEAST_SIZE, _N_TRIES, _MOST_CHANGE = 0.2, 0.01, 8, 16.0
# States on which the scales are measured, and how many of them each run of steps replaces.
_N_STATES, _STATES_PER_SEGMENT = 128, 32
# The scales are measured again whenever the observations seen have grown by this factor.
_MEASURING_GROWTH = 1.3
# Up to so many parameters, a search has the episodes to size the noise of each.
_FEW_PARAMETERS = 16
# A few episodes show the whole gradient of fewer parameters than this, so steps are longer, by up to this factor.
_MANY_PARAMETERS, _MOST_BOOST = 100, 4.0


class ModuleNetwork(Network):
    """
    Theta holds the module's trainable parameters, in their own units, and then any log standard deviations.

    The module reads raw observations. Their statistics serve only the critics.

    :param given_scales: For some parameters by name, the size of a useful change.
    """

    #: For each entry of theta, the change that would move the outputs by one if they were linear in it; and the change
    #: of the outputs at which that was measured. The policy owns and saves these tensors.
    scales: th.Tensor
    probe: th.Tensor
    #: Observations seen, and their number when the scales were last measured.
    counts: th.Tensor
    action_dist: BoxDistribution | ChoiceDistribution

    def __init__(
        self, controller: Controller, normalizer: Normalizer, action_dist: BoxDistribution | ChoiceDistribution,
        given_scales: Mapping[str, Any],
    ) -> None:  # fmt: skip
        self.controller, self.normalizer, self.action_dist = controller, normalizer, action_dist
        self.layout, self.extractor, self.extractor_shapes = controller.layout, None, {}
        self.n_own, n_free = len(controller.start), len(action_dist.initial_free)
        # The module's parameters stand where a last layer's weights do.
        self.shapes, self.sizes = [(0, len(action_dist.initial_bias))], [0, self.n_own, 0, n_free]
        self.size, self.n_outputs = sum(self.sizes), self.shapes[-1][1] + n_free
        self.slices = [slice(*ends) for ends in pairwise(np.cumsum([0, *self.sizes]).tolist())]
        self.given = controller.per_parameter("scales", given_scales, np.nan)
        for index in np.flatnonzero((self.given <= 0) | np.isinf(self.given))[:1]:
            raise ValueError(f"The scale of {controller.name_at(index)!r} must be positive and finite")
        self.is_bounded, self.rough = controller.is_bounded, controller.rough
        self.low, self.high = (
            np.append(own, np.full(n_free, bound, np.float32))
            for own, bound in ((controller.low, -np.inf), (controller.high, np.inf))
        )
        self.probe, self.is_tuned_singly = th.tensor(_PROBE_SHARE), self.size <= _FEW_PARAMETERS
        self.counts, self.recent_obs = th.zeros(2, dtype=th.int64), np.zeros((0, self.layout.size), self.layout.dtype)
        self.step_boost = min(max((_MANY_PARAMETERS / self.size) ** 0.5, 1.0), _MOST_BOOST)
        self.scales = th.ones(self.size)
        self.scales[: self.n_own] = th.as_tensor(self._guessed_steps(controller.start) / _PROBE_SHARE)

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def is_calibrated(self) -> bool:
        return True

    def initial_theta(self, rng: np.random.Generator, gain: float = 1.0) -> np.ndarray:
        return np.append(self.controller.start, self.action_dist.initial_free).astype(np.float32)

    def fan_in_scale(self) -> np.ndarray:
        return to_numpy(self.scales) * np.float32(self.size**-0.5)

    def step_scale(self) -> np.ndarray:
        return to_numpy(self.scales) / np.float32(self.size)

    def standardise(self, thetas: th.Tensor) -> th.Tensor:
        return thetas / self.scales.to(thetas.device)

    def project(self, thetas: Array) -> Array:
        return thetas.clip(like(self.low, thetas), like(self.high, thetas)) if self.is_bounded else thetas

    def require_gradient(self, algorithm: str) -> None:
        if self.rough:
            raise ValueError(
                f"{algorithm} needs a differentiable module, but the actions have no gradient in {self.rough}: "
                "tune it with PSSVF"
            )

    def views(self, theta: Array) -> Views:
        return Views(theta[:, : self.n_own], [], theta[:, None, self.n_own :])

    def matches(self, other: Network) -> bool:
        return isinstance(other, ModuleNetwork) and (self.sizes, type(self.controller.module)) == (
            other.sizes,
            type(other.controller.module),
        )

    def rebase(self, policies: ThetaBatch, mean: th.Tensor, scale: th.Tensor) -> th.Tensor:
        return policies.theta

    # The forward pass.

    def own_outputs(self, thetas: th.Tensor, obs: th.Tensor) -> th.Tensor:
        return self.action_dist.outputs_for(self.controller.call_many(thetas, obs))

    def outputs(self, policies: ThetaBatch, obs: Array) -> Array:
        if isinstance(obs, np.ndarray):
            with th.no_grad():
                return to_numpy(self.outputs(policies._replace(theta=th.as_tensor(policies.theta)), th.as_tensor(obs)))
        thetas, _, free = self.views(policies.theta.cpu())
        if self.rough and thetas.requires_grad and th.is_grad_enabled():
            outputs = _Differences.apply(thetas, obs.cpu(), self)
        else:
            outputs = self.own_outputs(thetas, obs.cpu())
        return th.cat([outputs, free.expand(-1, outputs.shape[1], -1)], -1).to(obs.device)

    def runner(self, theta: th.Tensor) -> Callable[[th.Tensor], th.Tensor]:
        policy, normalizer = ThetaBatch(theta[None], None, None), self.normalizer
        return lambda x: self.outputs(policy, (x / normalizer.scale + normalizer.mean)[None])[0]

    def differences(self, theta: th.Tensor, obs: th.Tensor, slopes: th.Tensor) -> th.Tensor:
        """The gradient of the outputs' product with ``slopes``, by central differences at the scales' own probe."""
        steps = (self.scales[: self.n_own] * self.probe).cpu()
        if self.n_own <= _MOST_SINGLY:
            directions = th.eye(self.n_own)
        else:
            rng = np.random.default_rng(zlib.crc32(to_numpy(theta).tobytes()))
            directions = th.from_numpy(rng.standard_normal((_N_DIRECTIONS, self.n_own), np.float32)) * self.n_own**-0.5
        ahead, behind = self.own_outputs(theta + th.cat([directions, -directions]) * steps, obs[None]).chunk(2)
        return ((ahead - behind) * slopes).sum((1, 2)) @ directions / (2 * steps) * (self.n_own / len(directions))

    # The scales.

    def _guessed_steps(self, theta: np.ndarray) -> np.ndarray:
        """Where nothing can be measured: the user's scale, or a share of the value itself."""
        return np.where(np.isnan(self.given), _PROBE_SHARE * np.where(theta, np.abs(theta), 1), self.given)

    def visit(self, theta: th.Tensor, obs: np.ndarray) -> None:
        spread = obs[:: -(-len(obs) // _STATES_PER_SEGMENT)]
        self.recent_obs = np.concatenate([self.recent_obs, spread])[-_N_STATES:]
        n_seen, n_measured = self.counts.tolist()
        # After a load, the states of a few steps would not do.
        has_enough = len(self.recent_obs) >= min(n_measured // _STATES_PER_SEGMENT, _N_STATES)
        if (n_seen := n_seen + len(obs)) >= _MEASURING_GROWTH * n_measured and has_enough:
            self.measure_scales(to_numpy(theta), self.recent_obs)
            n_measured = n_seen
        self.counts.copy_(th.tensor([n_seen, n_measured]))

    def _directions(self) -> np.ndarray:
        """(groups, parameters), each of length one: a single parameter, or random signs over a whole tensor."""
        sizes = [
            own
            for size in self.controller.sizes
            for own in ([1] * size if self.n_own <= _MOST_SINGLY or size <= _SMALL_TENSOR else [size])
        ]
        members = np.repeat(np.arange(len(sizes)), sizes) == np.arange(len(sizes))[:, None]
        signs = np.random.default_rng(0).choice([-1, 1], self.n_own)
        return (members * signs / np.sqrt(sizes)[:, None]).astype(np.float32)

    @th.no_grad()
    def measure_scales(self, theta: np.ndarray, obs: np.ndarray) -> None:
        """Give every parameter the same effect on the actions in these states, apart from the ratios that are given."""
        theta, states, directions = theta[: self.n_own], th.as_tensor(obs)[None], self._directions()
        members, centre = directions != 0, self.own_outputs(th.as_tensor(theta[None]), states)

        def effects(changes: np.ndarray) -> np.ndarray:
            thetas = th.as_tensor(theta + np.concatenate([changes, -changes]), dtype=th.float32)
            # At a bound, only one sign has an effect.
            squares = (self.own_outputs(thetas, states) - centre).square().mean((1, 2))
            return to_numpy(squares.view(2, -1).amax(0).sqrt())

        wanted = _PROBE_SHARE * float(centre.square().mean().sqrt().clamp(_LEAST_SIZE, 1))
        is_free = ~(members & ~np.isnan(self.given)).any(1)
        steps = np.where(np.isnan(self.given), to_numpy(self.scales)[: self.n_own] * wanted, self.given)
        factors, found = _search_factors(
            lambda own, factors: effects(directions[own] * steps * factors[:, None]), wanted, is_free
        )
        # Where the outputs jump, the step that makes them jump counts as the wanted one.
        per_effect = factors / np.where(found > 2 * wanted, wanted, np.maximum(found, 1e-30))
        # An effect that only a huge step has, or none has, says nothing about a parameter's size.
        is_measured = members[is_free & (found > wanted / 2)].any(0)
        scales = np.where(is_measured, steps * (per_effect @ members), self._guessed_steps(theta) / wanted)
        if not is_free.all() and (given_effect := float(np.sqrt(np.square(found[~is_free]).mean()))):
            scales = np.where(np.isnan(self.given), scales, self.given / given_effect)
        self.scales[: self.n_own] = th.as_tensor(scales)
        self.probe.fill_(wanted)


def _search_factors(effects: Callable, wanted: float, is_free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """
    For each free direction, the factor on its step that has about the wanted effect, or else the least that has more.

    :param effects: From a mask of directions and their factors, the effects.
    :return: The factors and their effects.
    """
    factors, low, high = np.ones(len(is_free)), np.zeros(len(is_free)), np.full(len(is_free), np.inf)
    found = effects(np.ones(len(is_free), bool), factors)
    at_high = found.copy()
    for _ in range(_N_TRIES):
        is_weak, is_strong = is_free & (found < wanted / 2), is_free & (found > 2 * wanted)
        if not (is_open := is_weak | is_strong).any():
            break
        low[is_weak], high[is_strong], at_high[is_strong] = factors[is_weak], factors[is_strong], found[is_strong]
        linear = factors * np.clip(wanted / np.maximum(found, 1e-30), 1 / _MOST_CHANGE, _MOST_CHANGE)
        is_bracketed = (low > 0) & np.isfinite(high)
        factors = np.where(is_open, np.where(is_bracketed, np.sqrt(low * high.clip(max=1e30)), linear), factors)
        found[is_open] = effects(is_open, factors[is_open])
    is_short = (found < wanted / 2) & np.isfinite(high)
    return np.where(is_short, high, factors), np.where(is_short, at_high, found)


class _Differences(th.autograd.Function):
    """Lets a critic's gradient reach parameters through a module that has none."""

    @staticmethod
    def forward(context: Any, thetas: th.Tensor, obs: th.Tensor, network: ModuleNetwork) -> th.Tensor:
        context.call = thetas.detach(), obs.detach().expand(len(thetas), -1, -1), network
        return network.own_outputs(*context.call[:2])

    @staticmethod
    def backward(context: Any, slopes: th.Tensor) -> tuple[th.Tensor, None, None]:  # type: ignore[override]
        thetas, obs, network = context.call
        return th.stack(list(map(network.differences, thetas, obs, slopes, strict=True))), None, None

"""The SB3 policy classes. Each holds all its weights in one flat parameter, ``theta``."""

import copy
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, maybe_transpose
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_pbvf.checks import (
    check_activation,
    check_choice,
    check_count,
    check_finite,
    check_flag,
    check_keys,
    check_memory,
    check_number,
    check_widths,
)
from sb3_pbvf.files import replacing
from sb3_pbvf.interrupts import complete
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.box_distributions import (
    LOG_STD_RANGE,
    BoxDistribution,
    CorrelatedDistribution,
    GaussianDistribution,
    MixtureDistribution,
)
from sb3_pbvf.policies.distributions import ActionDistribution, SoftmaxDistribution
from sb3_pbvf.policies.network import Network, ThetaBatch
from sb3_pbvf.policies.normalizer import Normalizer
from sb3_pbvf.policies.observations import ObservationLayout
from sb3_pbvf.policies.plain import PlainPolicy

ACTION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# The smallest side that NatureCNN's three convolutions leave a pixel of.
_SMALLEST_IMAGE = 36
# A weight, its gradient, Adam's two moments, and their copies during an update.
_BYTES_PER_PARAMETER = 32


class ThetaPolicy(BasePolicy):
    """
    A policy that is a flat vector and a set of observation statistics.

    :param net_arch: Widths of the hidden layers, as a list or as the ``"pi"`` entry of SB3's dict.
    :param activation_fn: Their activation.
    :param init_gain: Multiplies the hidden layers' initial weights. Larger ones make their units less linear.
    :param stochastic: Whether actions are drawn from a distribution. Naming a ``distribution`` implies it.
    :param distribution: For Box actions: ``"gaussian"``, ``"state_dependent"``, ``"correlated"`` or ``"mixture"``.
    :param log_std_init: Initial log standard deviation of Gaussian actions.
    :param n_components: Gaussians in a mixture.
    :param inverse_temperature: β of a softmax policy, π ∝ exp(β h).
    :param squash_output: Stretch ``tanh`` of the output over the action bounds; otherwise clip the output to them.
    :param normalize_observations: Standardise Box observations, images aside, by running statistics.
    :param features_extractor_class: An SB3 feature extractor, whose trainable weights become part of theta.
    :param features_extractor_kwargs: For its constructor.
    :param normalize_images: Divide images by 255.
    :param optimizer_class: A torch optimizer for theta.
    :param optimizer_kwargs: For its constructor.
    """

    default_net_arch: ClassVar[tuple[int, ...]] = (64, 64)
    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    default_extractor_kwargs: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule = BasePolicy._dummy_schedule,
        net_arch: Sequence[int] | dict[str, Sequence[int]] | None = None,
        activation_fn: type[nn.Module] = nn.Tanh,
        init_gain: float = 1.0,
        stochastic: bool = False,
        distribution: str | None = None,
        log_std_init: float = -0.5,
        n_components: int = 2,
        inverse_temperature: float = 1.0,
        squash_output: bool = True,
        normalize_observations: bool = True,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        net_arch = self.default_net_arch if net_arch is None else net_arch
        if isinstance(net_arch, dict):
            check_keys("net_arch", net_arch, ("pi", "vf", "qf"))
            net_arch = net_arch.get("pi", [])
        check_widths("net_arch", net_arch)
        check_activation(activation_fn)
        check_number("init_gain", init_gain, above=True)
        check_flag("squash_output", squash_output)
        extractor_class = features_extractor_class or self.default_extractor
        defaults = self.default_extractor_kwargs if extractor_class is self.default_extractor else {}
        super().__init__(
            observation_space,
            action_space,
            extractor_class,
            {**defaults, **(features_extractor_kwargs or {})},
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=squash_output and isinstance(action_space, spaces.Box),
        )
        self.net_arch, self.activation_fn = list(net_arch), activation_fn
        self.init_gain, self.stochastic, self.distribution = init_gain, stochastic, distribution
        self.log_std_init, self.n_components, self.inverse_temperature = log_std_init, n_components, inverse_temperature
        self.normalize_observations = normalize_observations
        for name in "stochastic", "normalize_observations", "normalize_images":
            check_flag(name, getattr(self, name))
        self.layout = ObservationLayout(observation_space, normalize_images)
        self.normalizer = Normalizer(self.layout, normalize_observations)
        self.action_dist = self._make_action_dist()
        self.network = self._make_network()
        check_memory(
            f"Training {self.network.size:,} parameters", _BYTES_PER_PARAMETER * self.network.size, "Narrow `net_arch`."
        )
        rng = np.random.default_rng(int(th.randint(2**62, ())))
        self.theta = nn.Parameter(th.from_numpy(self.network.initial_theta(rng, init_gain)))
        if extractor := self.network.extractor:
            # Registered to be saved and to follow the device; only theta is trained.
            self.extractor_template = extractor.requires_grad_(False)
        fast: dict[str, Any] = {"fused": True} if optimizer_class is th.optim.Adam and not self.optimizer_kwargs else {}
        self.optimizer = optimizer_class([self.theta], lr=float(lr_schedule(1)), **self.optimizer_kwargs, **fast)  # type: ignore[call-arg]

    def _make_network(self) -> Network:
        extractor_class = self.features_extractor_class
        only_flattens = extractor_class is FlattenExtractor or (
            extractor_class is CombinedExtractor and not self.layout.has_images
        )
        if extractor_class in (NatureCNN, CombinedExtractor) and not only_flattens:
            sides = [min(part.shape[1:]) for part in self.layout.parts.values() if part.is_image]
            if min(sides, default=_SMALLEST_IMAGE) < _SMALLEST_IMAGE:
                raise ValueError(
                    f"Images under {_SMALLEST_IMAGE} pixels are too small for NatureCNN: pass a "
                    '`features_extractor_class`, or the policy "auto", which flattens them'
                )
        extractor = None if only_flattens else self.make_features_extractor().eval()
        for module in extractor.modules() if extractor else ():
            if isinstance(module, NatureCNN):
                # As SB3's PPO does. Under torch's own initialisation its features barely depend on the image.
                module.apply(partial(self.init_weights, gain=2**0.5))
        return Network(self.layout, self.normalizer, self.action_dist, self.net_arch, self.activation_fn, extractor)

    def _make_action_dist(self) -> ActionDistribution:
        space, squash, distribution, log_std = (
            self.action_space,
            self.squash_output,
            self.distribution,
            self.log_std_init,
        )
        check_number("log_std_init", log_std, *map(float, LOG_STD_RANGE))
        check_number("inverse_temperature", self.inverse_temperature)
        check_count("n_components", self.n_components, 2)
        if not isinstance(space, ACTION_SPACES):
            raise ValueError(f"Unsupported action space {space}: use Box, Discrete, MultiDiscrete or MultiBinary")
        if not isinstance(space, spaces.Box):
            check_choice("distribution of discrete actions", distribution, (None, "softmax"))
            return SoftmaxDistribution(space, self.stochastic or distribution is not None, self.inverse_temperature)
        check_choice("distribution", distribution, (None, "gaussian", "state_dependent", "correlated", "mixture"))
        if distribution == "mixture":
            return MixtureDistribution(space, squash, log_std, self.n_components)
        if distribution == "correlated":
            return CorrelatedDistribution(space, squash, log_std)
        if distribution or self.stochastic:
            return GaussianDistribution(space, squash, log_std, state_dependent=distribution == "state_dependent")
        return BoxDistribution(space, squash)

    def constructor_arguments(self) -> dict[str, Any]:
        """What builds this policy again, with every default resolved."""
        return {name: getattr(self, name) for name in ("observation_space", "action_space", *self.default_kwargs())}

    _get_constructor_parameters = constructor_arguments

    def extra_repr(self) -> str:
        layers = [f"Linear(in_features={n_in}, out_features={n_out})" for n_in, n_out in self.network.shapes]
        return (
            f"(theta): {self.network.size:,} parameters\n(layers): "
            + f"\n          {self.network.activation}\n          ".join(layers)
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # Its name in format 1.
        if (old := f"{prefix}head.inverse_temperature") in state_dict:
            state_dict[f"{prefix}action_dist.inverse_temperature"] = state_dict.pop(old)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @classmethod
    def default_kwargs(cls) -> dict[str, Any]:
        """What each key of ``policy_kwargs`` is if it is left out."""
        parameters = list(inspect.signature(ThetaPolicy).parameters.values())[3:]
        return {parameter.name: parameter.default for parameter in parameters} | {
            "net_arch": list(cls.default_net_arch),
            "features_extractor_class": cls.default_extractor,
            "features_extractor_kwargs": cls.default_extractor_kwargs,
        }

    def train(self, mode: bool = True) -> ThetaPolicy:
        # Dropout or batch statistics would make a policy depend on more than its theta.
        return super().train(False)

    def parameters(self, recurse: bool = True) -> Any:
        return iter([self.theta])

    def load_from_vector(self, vector: Any) -> None:
        """Set theta. It keeps the behaviour that it has now, however the observation statistics change."""
        if np.shape(vector) != self.theta.shape:
            raise ValueError(
                f"This policy has {len(self.theta)} parameters, but the vector's shape is {np.shape(vector)}"
            )
        vector = th.as_tensor(vector).detach()
        check_finite("the vector", to_numpy(vector))
        self.theta.data.copy_(vector)
        self.anchor()

    @property
    def is_fresh(self) -> bool:
        """Whether the last layer has no weights, as at the start. The policy then acts alike under any statistics."""
        return not self.theta.data[self.network.slices[-3]].any()

    @property
    def has_fresh_noise(self) -> bool:
        """Whether its standard deviations, if it has any, are still the initial ones."""
        return bool((self.network.log_stds(self.theta.data) == self.log_std_init).all())

    def step(self, last_share: float = 1.0) -> None:
        """The optimizer's step, of which the last layer takes only a share where useful actions are small."""
        *_, weights, biases, _ = self.network.slices
        last = self.theta.data[weights.start : biases.stop]
        before = None if last_share == 1 else last.clone()
        self.optimizer.step()
        if before is not None:
            last.lerp_(before, 1 - last_share)

    def anchor(self) -> None:
        """Have the present weights keep their behaviour as the observation statistics change."""
        if not self.is_fresh:
            self.normalizer.anchor()
            if self.network.extractor is not None:
                # An extractor need not start with a dense layer, in which a change could be made up for.
                self.normalizer.freeze()

    def observe(self, flat_obs: np.ndarray) -> None:
        """Take note of flat observations that this policy, or one near it, has met."""
        self.update_statistics(flat_obs)
        self.network.visit(self.theta, flat_obs)

    def update_statistics(self, flat_obs: np.ndarray) -> None:
        """Add any flat observations to the statistics. Weights that a user set are re-expressed, and act as before."""
        normalizer = self.normalizer
        if not normalizer.active:
            return
        if not normalizer.count:
            # Nothing trains before the first statistics, so any weights are the user's, however they were written.
            self.anchor()
        if not normalizer.anchored or normalizer.frozen:
            return normalizer.observe(flat_obs)
        statistics = normalizer.statistics_with(flat_obs)
        mean, scale = (th.as_tensor(statistics[name][None], device=self.device) for name in ("mean", "scale"))
        theta = self.network.rebase(self.current(self.theta.data[None]), mean, scale)[0]

        def write() -> None:
            normalizer.adopt(statistics)
            self.theta.data.copy_(theta)

        complete(write)

    def prime(self, flat_obs: np.ndarray) -> None:
        """Centre on the first observation, so that even the first policies read a large offset as a small number."""
        if not self.normalizer.count:
            self.observe(flat_obs[:1])

    def save(self, path: str) -> None:
        with replacing(path) as file:
            super().save(file)

    def to_module(self) -> nn.Module:
        """A plain module that maps a batch of raw observations to the deterministic actions."""
        return PlainPolicy(self.network, self.theta)

    def current(self, theta: th.Tensor | None = None) -> ThetaBatch:
        """This policy, or other thetas (policies, parameters) under its statistics, as live tensors."""
        normalizer = self.normalizer
        return ThetaBatch(self.theta[None] if theta is None else theta, normalizer.mean[None], normalizer.scale[None])

    def snapshot(self) -> ThetaBatch:
        """A NumPy copy of this policy, which later training leaves alone."""
        return self._live().copy()

    def _live(self) -> ThetaBatch:
        normalizer = self.normalizer
        return ThetaBatch(*(to_numpy(field)[None] for field in (self.theta, normalizer.mean, normalizer.scale)))

    def plausible_obs(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Stand-ins for visited states: Gaussian around the statistics, and otherwise drawn from the space."""
        _, mean, scale = self.snapshot()
        flat_obs = mean + rng.standard_normal((n, self.layout.size)) / scale
        if not self.layout.adaptive.all():
            space = copy.deepcopy(self.observation_space)
            space.seed(int(rng.integers(2**31)))
            flat_obs = np.where(
                self.layout.adaptive, flat_obs, [self.layout.flatten_one(space.sample()) for _ in range(n)]
            )
        return flat_obs

    def acts_like(self, other: ThetaPolicy) -> bool:
        """Whether both read observations alike, and their outputs stand for the same actions."""
        kinds = [
            (
                type(p.action_dist),
                p.action_dist.stochastic,
                p.network.n_outputs,
                p.squash_output,
                p.normalizer.active,
                p.normalize_images,
            )
            for p in (self, other)
        ]
        return kinds[0] == kinds[1]

    def forward(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        """Actions, in the environment's units, for a batch of raw observations."""
        outputs = self.network.outputs(self.current(), self.layout.flatten(obs)[None])[0]
        if deterministic or not self.action_dist.stochastic:
            return self.action_dist.to_env(self.action_dist.mode(outputs))
        return self.action_dist.to_env(self.action_dist.distribution(outputs).sample())

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self(observation, deterministic)

    def flatten_obs(self, observation: Any) -> tuple[np.ndarray, bool]:
        """An observation or batch as a user passes it, flattened, and whether it was a batch."""
        space = self.observation_space
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("Got the (observation, info) tuple of a Gymnasium reset: pass the observation alone")
        if isinstance(space, spaces.Dict):
            if not isinstance(observation, dict) or observation.keys() != space.keys():
                raise ValueError(f"The observation must be a dict with the keys {list(space.keys())}")
            observation = {key: maybe_transpose(np.asarray(observation[key]), part) for key, part in space.items()}
        else:
            observation = np.asarray(observation)
            if observation.shape == space.shape:
                return self.layout.flatten(observation), False
            observation = maybe_transpose(observation, space)
        is_batch = self.is_vectorized_observation(observation)
        return self.layout.flatten(observation), is_batch

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As in SB3: the action for an observation, or a batch of each, in the environment's units; and ``state``."""
        flat_obs, is_batch = self.flatten_obs(observation)
        self.layout.check(flat_obs)
        action_dist, outputs = self.action_dist, self.network.outputs(self._live(), flat_obs[None])
        actions = action_dist.to_env(
            action_dist.mode(outputs) if deterministic else action_dist.sample(outputs, np.random)
        )
        return (actions if is_batch else actions[0, ...]), state


class MlpPolicy(ThetaPolicy):
    """Two hidden layers of 64 units by default: ReLU in PSVF and the PAVFs, and otherwise ``tanh``."""


class LinearPolicy(ThetaPolicy):
    """One weight matrix and a bias."""

    default_net_arch = ()


class CnnPolicy(ThetaPolicy):
    """SB3's ``NatureCNN`` with 64 features, and a linear layer."""

    default_net_arch = ()
    default_extractor = NatureCNN
    default_extractor_kwargs: ClassVar[dict[str, Any]] = {"features_dim": 64}


class MultiInputPolicy(ThetaPolicy):
    """For Dict observations: a ``NatureCNN`` on each image, joined with the other keys, then an MLP."""

    default_extractor = CombinedExtractor
    default_extractor_kwargs: ClassVar[dict[str, Any]] = {"cnn_output_dim": 64}


def policy_class_for(space: spaces.Space) -> type[ThetaPolicy]:
    """The policy named ``"auto"``. Images too small for ``NatureCNN`` are flattened like any other observation."""
    parts = list(space.values()) if isinstance(space, spaces.Dict) else [space]
    sides = [min((part.shape or ())[1:]) for part in parts if is_image_space(part)]
    if not sides or min(sides) < _SMALLEST_IMAGE:
        return MlpPolicy
    return MultiInputPolicy if isinstance(space, spaces.Dict) else CnnPolicy

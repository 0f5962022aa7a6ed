"""PSSVF's two critics of V(θ)."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from sb3_pbvf.checks import check_flag, check_number
from sb3_pbvf.critics.encodings import Encoding, ProbingEncoding
from sb3_pbvf.critics.gaussian_process import AveragedProcess
from sb3_pbvf.critics.neural import ValueNetwork
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import Policies
from sb3_pbvf.pssvf.episodes import Episode, EpisodeMemory, returns_of, states_of


def ranks(values: np.ndarray) -> np.ndarray:
    """From -1/2 to 1/2, with equal values sharing a rank."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(values)) - 0.5


class EpisodeCritic(nn.Module, ABC):
    """An encoding of theta and a head, fitted to whole episodes."""

    def __init__(self, encoding: Encoding, alive_bonus_offset: float, device: th.device, rng: np.random.Generator):
        super().__init__()
        self.encoding, self.alive_bonus_offset, self.device, self.rng = encoding, alive_bonus_offset, device, rng

    @property
    @abstractmethod
    def fitted(self) -> bool: ...

    @abstractmethod
    def fit(self, memory: EpisodeMemory) -> None: ...

    @abstractmethod
    def value(self, encodings: th.Tensor) -> th.Tensor:
        """Expected returns, in the environment's reward units."""

    @abstractmethod
    def slope(self, encodings: th.Tensor) -> th.Tensor:
        """The gradient of what the actor climbs, with respect to the encodings."""

    @th.no_grad()
    def encode(self, episodes: list[Episode]) -> th.Tensor:
        return self.encoding.of_stored(episodes, {episode: episode.policy for episode in episodes})

    def gradient(self, policies: Policies) -> th.Tensor:
        """∇θ V(θ), by the chain rule through the encoding."""
        theta = policies.theta.detach().requires_grad_()
        encodings = self.encoding(policies._replace(theta=theta))
        slope = self.slope(encodings.detach())
        return slope if encodings is theta else th.autograd.grad(encodings, theta, slope)[0]


class GaussianProcessCritic(EpisodeCritic):
    """
    A Gaussian process on the recent episodes, which allows for the states in which they started.

    The actor climbs a score of their ranks, which no outlier or reward scale can sway.

    :param length_scale: Of the kernel, in units of a typical perturbation.
    :param noise: Share of the targets' variance that is put down to chance.
    :param favour_best: Spread the best ranks furthest apart.
    :param read_starts: Allow for the starts.
    """

    def __init__(
        self, *args: Any, policy: ThetaPolicy, length_scale: float, noise: float, favour_best: bool, read_starts: bool
    ) -> None:
        super().__init__(*args)
        check_number("length_scale", length_scale, above=True)
        check_number("noise", noise, 1e-4)
        check_flag("favour_best", favour_best)
        check_flag("read_starts", read_starts)
        self.length_scale, self.noise, self.favour_best = length_scale, noise, favour_best
        self.current, self.tracked = policy.current, policy.layout.tracked[: None if read_starts else 0]
        self.process: AveragedProcess | None = None
        self.probes_expire = 0

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        # The process was fitted under the probing states that are being replaced.
        self.process = None
        super()._load_from_state_dict(*args, **kwargs)

    @property
    def fitted(self) -> bool:
        return self.process is not None

    def fit(self, memory: EpisodeMemory) -> None:
        episodes, n_seen = memory.recent(), memory.n_seen
        if isinstance(self.encoding, ProbingEncoding) and (n_seen >= self.probes_expire or not self.fitted):
            # The probing states follow the states that the policy has come to visit.
            self.encoding.choose(states_of(episodes[-64:]), self.rng)
            self.probes_expire = n_seen + min(n_seen // 2, memory.window // 2)
        points = self.encode(episodes)
        returns = returns_of(episodes, self.alive_bonus_offset)
        # Equal returns score exactly zero, because a step of set length would follow even a rounding error.
        scores = ranks(returns[:, 0])
        returns[:, 0] = -np.log1p(-scores / 0.52) if self.favour_best else scores
        # Neighbours in time are a mirrored pair or two independent draws: on average, √3 perturbations apart.
        perturbation = float(points[-33:].diff(dim=0).square().sum(1).mean() / 3) ** 0.5
        length_scale = self.length_scale * max(perturbation, 1e-6)
        targets = th.as_tensor(returns, device=self.device)
        self.process = AveragedProcess(points, targets, length_scale, self.noise, self._starts(episodes))

    def _starts(self, episodes: list[Episode]) -> th.Tensor:
        """Scaled so that starts as varied as all visited states lie about one length scale apart."""
        mean, scale = (to_numpy(field)[:, self.tracked] for field in self.current()[1:])
        starts = np.array([episode.states[0] for episode in episodes])[:, self.tracked]
        starts = (starts - mean) * (scale / np.sqrt(1.5 * max(len(self.tracked), 1)))
        return th.as_tensor(starts, dtype=th.float32, device=self.device)

    def value(self, encodings: th.Tensor) -> th.Tensor:
        assert self.process is not None
        return self.process.mean(encodings)[:, 1]

    def slope(self, encodings: th.Tensor) -> th.Tensor:
        assert self.process is not None
        return self.process.gradient(encodings)


class NeuralCritic(EpisodeCritic):
    """The paper's critic: an MLP trained on uniform samples of the stored episodes."""

    def __init__(self, *args: Any, gradient_steps: int, batch_size: int, **network_kwargs: Any) -> None:
        super().__init__(*args)
        self.gradient_steps, self.batch_size = gradient_steps, batch_size
        # With an alive-bonus offset, a second output learns the environment's own return.
        self.n_outputs = 2 if self.alive_bonus_offset else 1
        self.head = ValueNetwork(self.encoding.size, 0, self.n_outputs, **network_kwargs).to(self.device)
        self.optimizer = self.head.make_optimizer(0.0)

    @property
    def fitted(self) -> bool:
        return bool(self.optimizer.state)

    def set_learning_rate(self, learning_rate: float) -> None:
        update_learning_rate(self.optimizer, learning_rate)

    def fit(self, memory: EpisodeMemory) -> None:
        if isinstance(self.encoding, ProbingEncoding) and not self.encoding.chosen:
            self.encoding.choose(states_of(memory.episodes), self.rng)
        picks = self.rng.integers(len(memory), size=self.gradient_steps * self.batch_size)
        distinct, index = np.unique(picks, return_inverse=True)
        episodes = [memory.episodes[i] for i in distinct]
        returns = th.as_tensor(returns_of(episodes, self.alive_bonus_offset)[:, : self.n_outputs], device=self.device)
        self.head.rescale(returns, 0.1)
        encodings, targets = self.encode(episodes), self.head.standardise(returns)
        for batch in th.as_tensor(index, device=self.device).split(self.batch_size):
            self.optimizer.zero_grad()
            nn.functional.mse_loss(self.head(encodings[batch]), targets[batch]).backward()
            self.optimizer.step()

    @th.no_grad()
    def value(self, encodings: th.Tensor) -> th.Tensor:
        return self.head.to_values(self.head(encodings))[:, -1]

    def score(self, encodings: th.Tensor) -> th.Tensor:
        return self.head(encodings)[:, 0]

    def slope(self, encodings: th.Tensor) -> th.Tensor:
        return th.autograd.grad(self.score(encodings.requires_grad_()).sum(), encodings)[0]

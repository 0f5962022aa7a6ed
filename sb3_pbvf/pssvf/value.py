"""PSSVF's critics of V(θ): what one must do, the paper's MLP, and a Gaussian process."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_pbvf.checks import check_flag, check_number
from sb3_pbvf.critics.base import Critic, NetworkCritic
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.critics.gaussian_process import AveragedProcess
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.pssvf.episodes import Episode, EpisodeMemory, returns_of, states_of
from sb3_pbvf.pssvf.equations import centred_ranks, rank_utilities, value_gradient, value_loss
from sb3_pbvf.pssvf.offline import HistoryCritic

# How fast the scale follows the returns: over about ten updates, since each sees hundreds of episodes.
_RESCALING_RATE = 0.1
# Calls of `fit` that train a critic on data that is new to it: 2,000 steps with the defaults.
_REFITTING_ROUNDS = 200
# The newest episodes: those whose states the probes are taken from, and those that tell the size of a perturbation.
_PROBED_EPISODES, _MEASURED_EPISODES = 64, 33
# Two standardised states differ by √2 per component, so with this they lie about one length scale apart.
_START_VARIANCE = 1.5


class FitSettings(NamedTuple):
    """The model's generator, and its arguments of these names."""

    rng: np.random.Generator
    gradient_steps: int
    batch_size: int


class EpisodeCritic(Critic):
    """
    V(θ). A subclass builds its layers in ``__init__``, and writes ``forward``.

    This class regresses it on the returns of uniformly sampled episodes, scaled to about one, with Adam. The model's
    ``critic_kwargs`` follow the three arguments.

    :param alive_bonus_offset: If there is one, ``n_outputs`` is 2: the return with it, and the environment's own.
    """

    fitted: th.Tensor

    def __init__(self, policy: ThetaPolicy, encoding: Encoding, alive_bonus_offset: float) -> None:
        super().__init__(policy, encoding, 2 if alive_bonus_offset else 1)
        self.alive_bonus_offset = alive_bonus_offset
        self.register_buffer("fitted", th.tensor(False))

    def _load_from_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        # Format 1 has no such flag, and fitted its critic as soon as there were two episodes.
        state_dict.setdefault("fitted", th.tensor(True))
        super()._load_from_state_dict(state_dict, *args, **kwargs)

    def forward(self, encodings: th.Tensor) -> th.Tensor:
        """Standardised returns (policies, n_outputs), from encodings (policies, encoding.size)."""
        raise NotImplementedError

    def encode(self, episodes: list[Episode]) -> th.Tensor:
        return self.encoding.of_stored(episodes, {episode: episode.policy for episode in episodes})

    def fit(self, memory: EpisodeMemory, settings: FitSettings) -> None:
        """Learn from the kept episodes, once per update."""
        if not self.fitted:
            self.encoding.choose_states(states_of(memory.episodes), settings.rng)
        picks = settings.rng.integers(len(memory), size=settings.gradient_steps * settings.batch_size)
        distinct, index = np.unique(picks, return_inverse=True)
        episodes, device = [memory.episodes[i] for i in distinct], self.policy.device
        returns = th.as_tensor(returns_of(episodes, self.alive_bonus_offset)[:, : self.n_outputs], device=device)
        self.rescale(returns, _RESCALING_RATE)
        targets, encodings = self.scale.standardise(returns), None
        for batch in th.as_tensor(index, device=device).split(settings.batch_size):
            encodings = self.encode(episodes) if encodings is None or self.encoding.is_trainable else encodings
            values = self.check_shape(self(encodings[batch]), (len(batch), self.n_outputs))
            self.descend(value_loss(values, targets[batch]))
        self.fitted.fill_(True)

    def refit(self, memory: EpisodeMemory, settings: FitSettings) -> None:
        """Learn from episodes that are all new."""
        for _ in range(_REFITTING_ROUNDS if memory else 0):
            self.fit(memory, settings)

    def score(self, encodings: th.Tensor) -> th.Tensor:
        """What the actor ascends, (policies,)."""
        return self(encodings)[:, 0]

    def gradient(self, encodings: th.Tensor) -> th.Tensor:
        """Of the score, with respect to the encodings."""
        return th.autograd.grad(self.score(encodings.requires_grad_()).sum(), encodings)[0]

    def policy_gradient(self) -> th.Tensor:
        """∇θ V(θ) at the current policy, (1, parameters)."""
        policy = self.policy
        return value_gradient(
            lambda thetas: self.encoding.of(policy.current(thetas)), self.gradient, policy.theta[None]
        )

    def estimate(self, encodings: th.Tensor) -> tuple[th.Tensor, th.Tensor | None]:
        """Expected returns in the environment's own reward, (policies,), and their uncertainties if it has any."""
        return self.scale.to_values(self(encodings))[:, -1], None

    def of_history(self, memory: EpisodeMemory, key: Any, make: Callable[[], HistoryCritic]) -> Any:
        """The critic of all that has been seen. One that forgets old episodes gets it from ``make``."""
        if not self.fitted:
            raise ValueError("The critic has seen too few episodes: call `learn` or `learn_offline` first")
        return self


class MlpEpisodeCritic(NetworkCritic, EpisodeCritic):
    """The paper's critic. Its keywords are those of ``ValueNetwork``, and ``normalize_targets``."""

    def __init__(self, *args: Any, **network_kwargs: Any) -> None:
        super().__init__(*args)
        self.build(self.encoding.size, 0, **network_kwargs)

    def forward(self, encodings: th.Tensor) -> th.Tensor:
        return self.network(encodings)


class GaussianProcessCritic(EpisodeCritic):
    """
    A Gaussian process on the recent episodes, which allows for the states in which they started.

    The actor ascends a score of their ranks, which no outlier or reward scale can sway.

    :param length_scale: Of the kernel, in units of a typical perturbation.
    :param noise: Share of the targets' variance that is put down to chance.
    :param favour_best: Spread the best ranks furthest apart.
    :param read_starts: Allow for the starts.
    """

    process: AveragedProcess

    def __init__(self, *args: Any, length_scale: float, noise: float, favour_best: bool, read_starts: bool) -> None:
        super().__init__(*args)
        check_number("length_scale", length_scale, above=True)
        # With less, single precision cannot factorise the covariance.
        check_number("noise", noise, 1e-4)
        check_flag("favour_best", favour_best)
        check_flag("read_starts", read_starts)
        self.length_scale, self.noise, self.favour_best = length_scale, noise, favour_best
        self.tracked = self.policy.layout.tracked[: None if read_starts else 0]
        self.probes_expire = 0
        self.histories: dict[Any, HistoryCritic] = {}
        self.histories_version = 0
        # The process is not saved, since the episodes are; and ranks need no scale.
        self.register_buffer("fitted", th.tensor(False), persistent=False)
        del self.scale

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.fitted.fill_(False)
        Critic._load_from_state_dict(self, *args, **kwargs)

    @th.no_grad()
    def fit(self, memory: EpisodeMemory, settings: FitSettings) -> None:
        episodes, n_seen = memory.recent(), memory.n_seen
        if n_seen >= self.probes_expire or not self.fitted:
            # The probing states follow the states that the policy has come to visit.
            self.encoding.choose_states(states_of(episodes[-_PROBED_EPISODES:]), settings.rng)
            self.probes_expire = n_seen + min(n_seen // 2, memory.window // 2)
        points, targets = self.encode(episodes), returns_of(episodes, self.alive_bonus_offset)
        # Equal returns score exactly zero, because a step of set length would follow even a rounding error.
        ranks = centred_ranks(targets[:, 0])
        targets[:, 0] = rank_utilities(ranks) if self.favour_best else ranks
        # Neighbours in time are a mirrored pair or two independent draws: on average, √3 perturbations apart.
        perturbation = float(points[-_MEASURED_EPISODES:].diff(dim=0).square().sum(1).mean() / 3) ** 0.5
        length_scale, starts = self.length_scale * max(perturbation, 1e-6), self._starts(episodes)
        self.process = AveragedProcess(
            points, th.as_tensor(targets, device=points.device), length_scale, self.noise, starts
        )
        self.fitted.fill_(True)

    def _starts(self, episodes: list[Episode]) -> th.Tensor:
        """The episodes' first states, in units of their length scale."""
        mean, scale = (to_numpy(field)[:, self.tracked] for field in self.policy.current()[1:])
        starts = np.array([episode.states[0] for episode in episodes])[:, self.tracked]
        starts = (starts - mean) * (scale / np.sqrt(_START_VARIANCE * max(len(self.tracked), 1)))
        return th.as_tensor(starts, dtype=th.float32, device=self.policy.device)

    def refit(self, memory: EpisodeMemory, settings: FitSettings) -> None:
        """Each fit starts afresh anyway."""

    def gradient(self, encodings: th.Tensor) -> th.Tensor:
        return self.process.gradient(encodings)

    def estimate(self, encodings: th.Tensor) -> tuple[th.Tensor, None]:
        return self.process.mean(encodings)[:, 1], None

    def of_history(self, memory: EpisodeMemory, key: Any, make: Callable[[], HistoryCritic]) -> HistoryCritic:
        if self.histories_version != memory.version:
            self.histories, self.histories_version = {}, memory.version
        if key not in self.histories:
            self.histories[key] = make()
        return self.histories[key]

"""PSSVF's critics of V(θ): what one must do, and the paper's MLP."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_pbvf.critics.base import Critic, NetworkCritic
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.episodes import Episode, EpisodeMemory, returns_of, states_of
from sb3_pbvf.pssvf.equations import value_gradient, value_loss
from sb3_pbvf.pssvf.offline import HistoryCritic

# How fast the scale follows the returns: over about ten updates, since each sees hundreds of episodes.
_RESCALING_RATE = 0.1
# Calls of `fit` that train a critic on data that is new to it: 2,000 steps with the defaults.
_REFITTING_ROUNDS = 200


class FitSettings(NamedTuple):
    """The model's generator, its arguments of these names, and the search's centre, noise and kind of start."""

    rng: np.random.Generator
    gradient_steps: int
    batch_size: int
    centre: ThetaBatch
    noise: float
    is_warm: bool = False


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

    @property
    def on_ranks(self) -> bool:
        """False if it has found that the usual outcome misleads about the expected one."""
        return True

    @th.no_grad()
    def test(self, episodes: list[Episode]) -> np.ndarray:
        """Its estimates for episodes that it has not yet been fitted to."""
        return to_numpy(self.estimate(self.encode(episodes))[0])

    def fit(self, memory: EpisodeMemory, settings: FitSettings) -> None:
        """Learn from the kept episodes, once per update."""
        useful = memory.useful()
        if not self.fitted:
            self.encoding.choose_states(states_of(useful), settings.rng)
        picks = settings.rng.integers(len(useful), size=settings.gradient_steps * settings.batch_size)
        distinct, index = np.unique(picks, return_inverse=True)
        episodes, device = [useful[i] for i in distinct], self.policy.device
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
        for _ in range(_REFITTING_ROUNDS if memory.recent(1) else 0):
            self.fit(memory, settings)

    def score(self, encodings: th.Tensor) -> th.Tensor:
        """What the actor ascends, (policies,)."""
        return self(encodings)[:, 0]

    def gradient(self, encodings: th.Tensor) -> th.Tensor:
        """Of the score, with respect to the encodings."""
        return th.autograd.grad(self.score(encodings.requires_grad_()).sum(), encodings)[0]

    def policy_gradient(self, theta: th.Tensor) -> th.Tensor:
        """∇θ V(θ) at a theta (1, parameters) under the policy's statistics."""
        return value_gradient(lambda thetas: self.encoding.of(self.policy.current(thetas)), self.gradient, theta)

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

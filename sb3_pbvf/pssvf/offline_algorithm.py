"""What PSSVF does without an environment: it values policies, teaches students, and learns from records."""

import copy
import os
from abc import abstractmethod
from typing import Any, Self

import numpy as np
import torch as th

from sb3_pbvf.checks import check_count
from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.critics.encodings import ProbingEncoding, make_encoding
from sb3_pbvf.parameter_based import ParameterBasedAlgorithm, read_arrays
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.pssvf.episodes import EpisodeMemory, policies_of
from sb3_pbvf.pssvf.imitation import are_pairs, imitate
from sb3_pbvf.pssvf.offline import N_STARTS, HistoryCritic, OutcomeEncoding, TrendCritic, add_data, ascend
from sb3_pbvf.pssvf.value import EpisodeCritic, FitSettings

# How far a student's starts lie from its initial weights, in units of a layer's outputs: apart, but not saturated.
_START_NOISE = 0.3


class OfflineEpisodeAlgorithm(ParameterBasedAlgorithm):
    """An algorithm that keeps whole episodes, and a critic V(θ) of their returns."""

    critic: EpisodeCritic
    memory: EpisodeMemory
    #: Stored episodes that the critic has not trained on.
    _n_new: int

    @property
    @abstractmethod
    def _fit_settings(self) -> FitSettings: ...

    def _history_critic(self, kind: type[HistoryCritic] = HistoryCritic, by_outcome: bool = False) -> Any:
        """The critic of all that has been seen, where the Gaussian process of training knows only its window."""
        self._follow_gamma()
        if len(self.memory) < 2:
            raise ValueError("The critic has seen too few episodes: call `learn` or `learn_offline` first")
        by_outcome = by_outcome and self.policy.action_dist.smooths_choices

        def make() -> HistoryCritic:
            if (self.encoding or self.defaults["encoding"]["history"]) == "probing":
                probing = OutcomeEncoding if by_outcome else ProbingEncoding
                encoding = make_encoding(probing, self.policy, self.defaults["history"]["probes"] * self.n_probes)
            else:
                encoding = copy.deepcopy(self.critic.encoding, {id(self.policy): self.policy})
            return kind(encoding, self.memory.episodes, self.defaults["history"]["two_scales"])

        return self.critic.of_history(self.memory, (kind, by_outcome), make)

    @th.no_grad()
    def _estimate(
        self, candidates: list[Candidates], obs: Any, action: Any, with_std: bool
    ) -> tuple[th.Tensor, th.Tensor | None]:
        if obs is not None or action is not None:
            raise ValueError("PSSVF's critic V(θ) takes no `obs` or `action`")
        critic = self._history_critic(by_outcome=True)
        return critic.estimate(th.cat([critic.encoding(policies) for policies in candidates]))

    def _ascend_critic(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        noise = rng.standard_normal((N_STARTS, student.network.size), np.float32) * student.network.fan_in_scale()
        starts = student.theta.detach() + _START_NOISE * th.as_tensor(noise, device=self.device)
        ascend(self._history_critic(), student, starts, n_steps)

    def recorded_episodes(self) -> dict[str, np.ndarray]:
        """The kept episodes as arrays with a row each, ``theta`` and ``returns`` among them, for ``learn_offline``."""
        self._follow_gamma()
        return self.memory.export()

    def learn_offline(self, data: Any = None, n_steps: int | None = None) -> Self:
        """
        Add recorded episodes to the kept ones, fit the critic to all, and ascend it. No environment step is taken.

        :param data: ``(theta, returns)`` arrays, a dict as ``recorded_episodes`` gives, or the path of either as an
            .npz file or saved buffer; or a list of pairs, each of an agent of any architecture and its return.
        :param n_steps: Ascent steps.
        """
        check_count("n_steps", n_steps, optional=True)
        self._follow_gamma()
        if are_pairs(data):
            data = imitate(data, self._candidates, self.memory)
        if data is not None and add_data(
            self.memory, read_arrays(data) if isinstance(data, (str, os.PathLike)) else data
        ):
            self.buffer_size = self.memory.capacity

        def update() -> None:
            self.critic.refit(self.memory, self._fit_settings)
            critic = self._history_critic(TrendCritic)
            best = sorted(self.memory.episodes, key=lambda episode: -episode.total)[:N_STARTS]
            starts = self.policy.network.rebase(policies_of(best, self.device), *self.policy.current()[1:])
            ascend(critic, self.policy, starts, n_steps)

        self._update(update, progress_remaining=1.0)
        self._n_new = 0
        return self

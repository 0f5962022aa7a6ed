"""PSSVF's default critic: a Gaussian process on a window of recent episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.checks import check_flag, check_number
from sb3_pbvf.critics.base import Critic
from sb3_pbvf.critics.encodings import ProbingEncoding
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.pssvf.adaptation import WIDE_NOISE
from sb3_pbvf.pssvf.episodes import UNGROUPED, Episode, EpisodeMemory, returns_of, states_of
from sb3_pbvf.pssvf.equations import centred_ranks, group_ranks, novelties, rank_utilities, within_groups
from sb3_pbvf.pssvf.objective import ObjectiveTest
from sb3_pbvf.pssvf.offline import HistoryCritic
from sb3_pbvf.pssvf.process import EpisodeProcess, Visits
from sb3_pbvf.pssvf.value import EpisodeCritic, FitSettings
from sb3_pbvf.pssvf.visits import VisitFeatures

# The newest episodes: those whose states the probes are taken from, and those that tell the size of a perturbation.
_PROBED_EPISODES, _MEASURED_EPISODES = 64, 33
# Neighbours in time are a mirrored pair, two draws, or a draw and the centre: this many squared perturbations apart.
_NEIGHBOUR_SQUARES = 2.5
# Two standardised states differ by √2 per component, so with this they lie about one length scale apart.
_START_VARIANCE = 1.5
# The visits explain a return to first order, which misleads under wide noise. While they are left out, the kernel alone
# must carry the trend, so its length scale and its noise are multiplied by these.
_WITHOUT_VISITS = 1.5, 0.2
# The process's outputs: the two that the actor may ascend, and the environment's own return.
_RANKS, _RAW, _OWN = range(3)


class GaussianProcessCritic(EpisodeCritic):
    """
    A Gaussian process on the recent episodes, which allows for their luck.

    The actor ascends a score of their ranks, which no outlier or reward scale can sway, unless the raw returns prove
    the better guide to the expected return.

    :param length_scale: Of the kernel, in units of a typical perturbation.
    :param noise: Share of the targets' variance that is put down to chance.
    :param favour_best: Spread the best ranks furthest apart.
    :param read_starts: Allow for the episodes' first states, and for the seeds that they share.
    :param read_visits: Also credit a policy's actions in the states that it met. This needs the probing encoding and
        a policy without a feature extractor. Under wide noise it applies to deterministic choices only.
    """

    process: EpisodeProcess
    lowest: th.Tensor

    def __init__(
        self, *args: Any, length_scale: float, noise: float, favour_best: bool, read_starts: bool, read_visits: bool
    ) -> None:
        super().__init__(*args)
        check_number("length_scale", length_scale, above=True)
        # With less, single precision cannot factorise the covariance.
        check_number("noise", noise, 1e-4)
        for name, flag in ("favour_best", favour_best), ("read_starts", read_starts), ("read_visits", read_visits):
            check_flag(name, flag)
        self.length_scale, self.noise, self.favour_best, self.read_starts = (
            length_scale,
            noise,
            favour_best,
            read_starts,
        )
        self.tracked = self.policy.layout.tracked[: None if read_starts else 0]
        # Distances between images say little, and cost much.
        self.compares_states = self.policy.network.extractor is None
        self.read_visits = read_visits and self.compares_states and type(self.encoding) is ProbingEncoding
        self.probes_expire, self.objective = 0, ObjectiveTest()
        self.histories: dict[Any, HistoryCritic] = {}
        self.histories_version = 0
        self.register_buffer("lowest", th.tensor(th.inf, dtype=th.float64))
        # The process is not saved, since the episodes are; and ranks need no scale.
        self.register_buffer("fitted", th.tensor(False), persistent=False)
        del self.scale

    def _load_from_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        self.fitted.fill_(False)
        if "lowest" not in state_dict:
            # Format 1 had none of these.
            state_dict |= {"lowest": self.lowest} | self.objective.state_dict(prefix="objective.")
        Critic._load_from_state_dict(self, state_dict, *args, **kwargs)

    @property
    def on_ranks(self) -> bool:
        return not self.objective.is_raw

    @th.no_grad()
    def test(self, episodes: list[Episode]) -> np.ndarray:
        predictions = to_numpy(self.process.mean(self.encode(episodes)))
        # Earlier evidence must weigh the same, however far the noise has shrunk since.
        returns = returns_of(episodes, self.alive_bonus_offset)[:, 0] / self.perturbation
        self.objective.add(predictions[:, [_RANKS, _RAW]], returns, np.array([episode.group for episode in episodes]))
        return predictions[:, _OWN]

    @th.no_grad()
    def fit(self, memory: EpisodeMemory, settings: FitSettings) -> None:
        episodes, n_seen, device = memory.recent(), memory.n_seen, self.policy.device
        if n_seen >= self.probes_expire or not self.fitted:
            # The probing states follow the states that the policy has come to visit.
            self.encoding.choose_states(states_of(episodes[-_PROBED_EPISODES:]), settings.rng)
            self.probes_expire = n_seen + min(n_seen // 2, memory.window // 2)
            probes = self.encoding.get_buffer("probes") if self.read_visits else None
            self.visit_features = None if probes is None else VisitFeatures(self.policy, probes)
        points, (returns, own) = self.encode(episodes), returns_of(episodes, self.alive_bonus_offset).T
        groups = np.array([episode.group if self.read_starts else UNGROUPED for episode in episodes])
        # Near a good policy, returns differ more by their seed than by their perturbation.
        ranks = group_ranks(returns, groups) if settings.is_warm else centred_ranks(returns)
        targets = np.stack([self._scores(episodes, returns, ranks), within_groups(returns, groups), own], 1)
        squares = float(points[-_MEASURED_EPISODES:].diff(dim=0).square().sum(1).mean())
        self.perturbation = max((squares / _NEIGHBOUR_SQUARES) ** 0.5, 1e-12)
        visits = self._visits(episodes, settings)
        stretch, share = _WITHOUT_VISITS if self.read_visits and visits is None else (1, 1)
        self.process = EpisodeProcess(
            points, th.as_tensor(targets, device=device), stretch * self.length_scale * self.perturbation,
            share * self.noise, self._starts(episodes), th.as_tensor(groups, dtype=th.float64, device=device), visits,
        )  # fmt: skip
        self.fitted.fill_(True)

    def _scores(self, episodes: list[Episode], returns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Equal returns score exactly zero, because a step of set length would follow even a rounding error."""
        lowest = min(float(self.lowest), returns.min())
        self.lowest.fill_(lowest)
        if self.compares_states and (failed := returns == lowest).sum() > 1:
            # Among outright failures, the one that went somewhere new is nearest to finding a reward.
            states = np.array([episode.states for episode in episodes])
            ranks[failed] += centred_ranks(novelties(states[failed], states)) * failed.mean()
        return rank_utilities(ranks) if self.favour_best else ranks

    def _starts(self, episodes: list[Episode]) -> th.Tensor:
        """The episodes' first states, in units of their length scale."""
        mean, scale = (to_numpy(field)[:, self.tracked] for field in self.policy.current()[1:])
        starts = np.array([episode.states[0] for episode in episodes])[:, self.tracked]
        starts = (starts - mean) * (scale / np.sqrt(_START_VARIANCE * max(len(self.tracked), 1)))
        return th.as_tensor(starts, dtype=th.float32, device=self.policy.device)

    def _visits(self, episodes: list[Episode], settings: FitSettings) -> Visits | None:
        is_local = settings.noise <= WIDE_NOISE or self.policy.action_dist.smooths_choices
        if self.visit_features is None or not is_local:
            return None
        features = self.visit_features.of_episodes(episodes, settings.centre)
        size = float(features[-_PROBED_EPISODES:].square().sum(1).mean()) ** 0.5
        # This gives their slope the prior that the kernel gives its own.
        unit = self.length_scale * max(size, 1e-12) / 3**0.5
        centre = self.encoding.of(settings.centre.to(self.policy.device))
        return Visits(features / unit, self.visit_features.of_probes / unit, centre)

    def refit(self, memory: EpisodeMemory, settings: FitSettings) -> None:
        """Each fit starts afresh anyway."""

    def gradient(self, encodings: th.Tensor) -> th.Tensor:
        return self.process.gradient(encodings, _RANKS if self.on_ranks else _RAW)

    def estimate(self, encodings: th.Tensor) -> tuple[th.Tensor, None]:
        return self.process.mean(encodings)[:, _OWN], None

    def of_history(self, memory: EpisodeMemory, key: Any, make: Callable[[], HistoryCritic]) -> HistoryCritic:
        if self.histories_version != memory.version:
            self.histories, self.histories_version = {}, memory.version
        if key not in self.histories:
            self.histories[key] = make()
        return self.histories[key]

"""PSSVF's search with noise of a given size: it draws the policies that run, and takes the steps."""

import math
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_pbvf.common.collector import PARTIAL, Segment
from sb3_pbvf.common.exploration import Perturber, output_change
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.episodes import ASIDE, UNGROUPED, EpisodeMemory, states_of
from sb3_pbvf.pssvf.groups import Group, Groups, Role, Trial
from sb3_pbvf.pssvf.standings import Standings

# The biases' share of their noise at the start: little, but enough for the critic to learn which way they should go.
_FIRST_BIAS_SHARE = 0.1
# The newest episodes, whose states stand for those that the policy visits. They hold 64 states.
_TYPICAL_EPISODES = 8
# A gradient moves the outputs far more than noise of its size does, so its effect is measured at this share of it.
_GRADIENT_PROBE = 0.1
# As a share of a parameter's noise: nearer to its bound than this, it is on it.
_AT_BOUND = 1e-5
# The perturbations of a group whose episodes share no seed: two pairs.
_UNSHARED_GROUP = 4
#: With more episodes than this at once, several updates pass while each runs.
CROWD = 64
# The observations that may wait for the statistics in a crowd: a share of those seen, up to so many values. Waiting
# for a whole update would have the first rounds of policies read unscaled inputs.
_UNOBSERVED_SHARE, _UNOBSERVED_VALUES = 1 / 16, 250_000


class SearchSettings(NamedTuple):
    """The model's arguments of these names, at their present values. ``delta_std`` is None for "auto"."""

    learning_rate: float
    delta_std: float | None
    mirrored: bool
    episodes_per_start: int
    bias_warmup: int
    normalize_step: bool
    alive_bonus_offset: float
    progress_remaining: float
    #: Episodes that run at once.
    n_parallel: int


class Search:
    """Perturbs its centre, which is the model's policy plus ``offset``, and moves it."""

    def __init__(self, perturber: Perturber, memory: EpisodeMemory, settings: SearchSettings) -> None:
        self.perturber, self.policy, self.memory, self.settings = perturber, perturber.policy, memory, settings
        self.groups, self.standings = Groups(self.plan), Standings()
        self.offset = np.zeros((1, self.policy.network.size), np.float32)
        #: The other half of a mirrored pair.
        self.drawn: list[ThetaBatch] = []
        #: Whether the last episode to end was a perturbation whose mirror image, if it has one, has run too.
        self.pair_has_ended = False
        #: Observations that wait for the statistics, their number, and how many may.
        self.unobserved: list[np.ndarray] = []
        self.n_unobserved, self.most_unobserved = 0, 0.0

    @property
    def noise(self) -> float:
        assert self.settings.delta_std is not None
        return self.settings.delta_std

    @property
    def span(self) -> float:
        """The unit of the noise and the step."""
        return 1.0

    @property
    def step_boost(self) -> float:
        return self.policy.network.step_boost if self.perturber.scale_noise and self.settings.normalize_step else 1.0

    def centre(self) -> ThetaBatch:
        policy = self.policy.snapshot()
        return policy._replace(theta=policy.theta + self.offset)

    def plan(self, number: int) -> Group:
        size = self.settings.episodes_per_start
        return Group(number, [Role.PERTURBED] * (size if size > 1 else _UNSHARED_GROUP), self.noise, False)

    def typical_obs(self) -> np.ndarray | None:
        episodes = self.memory.recent(_TYPICAL_EPISODES)
        return states_of(episodes) if episodes else None

    @property
    def bias_share(self) -> float:
        """A constant action brings quick small gains, which trap a search before it has found any feedback."""
        return min(self.memory.n_seen / self.settings.bias_warmup, 1.0) ** 2 if self.settings.bias_warmup else 1.0

    def _shape_noise(self, noise: float) -> None:
        self.perturber.reshape(max(self.bias_share, _FIRST_BIAS_SHARE), self._unit(noise), self._factors())

    def _unit(self, noise: float) -> float:
        return 1.0

    def _factors(self) -> np.ndarray | None:
        return None

    def begin(self, first_obs: np.ndarray) -> None:
        self.drawn = []
        self.forget_returns()
        self.groups.restart()
        if not self.policy.normalizer.count:
            # So that even the first policies read a large offset as a small number.
            self.observe(first_obs[:1])
            self.policy.network.visit(self.policy.theta, first_obs[:1])
        self.calibrate()

    def forget_returns(self) -> None:
        """The task or the policy has changed, so what the unperturbed policies have earned no longer counts."""
        self.standings = Standings()

    def calibrate(self) -> None:
        """Fit the noise to the centre as it now is."""
        self._shape_noise(self.noise)
        self.perturber.calibrate(self.typical_obs(), self.centre())

    def draw(self) -> ThetaBatch:
        trial = self.groups.next_trial()
        group = trial.group
        if not trial.place:
            self.drawn = []
        if not group.is_rung:
            group.noise = self.noise
        if trial.role == Role.CENTRE:
            policy = self.centre()
            group.centre = policy.theta
        elif trial.role == Role.PERTURBED:
            if group.is_rung:
                self._shape_noise(group.noise)
            policy = self._perturb(trial)
        else:
            policy = self._rival(trial.role)
        if trial.role != Role.PERTURBED and self.settings.n_parallel > 1:
            self.standings.enter(trial, policy)
        self.groups.start(trial, policy)
        return policy

    def _rival(self, role: Role) -> ThetaBatch:
        return self.policy.snapshot()

    def _perturb(self, trial: Trial) -> ThetaBatch:
        size = trial.group.noise * self.span
        self.drawn = self.drawn or self.perturber.draw(size, self.settings.mirrored, self.centre())
        return self.drawn.pop()

    def record(self, segment: Segment, rng: np.random.Generator) -> int:
        """Take in some steps, and give the number of episodes that the memory keeps as a result."""
        is_partial = segment.episode == PARTIAL
        trial = self.groups.trial_of(segment.policy, segment.done or is_partial)
        # Noise that is far too wide would fill the statistics with states that no good policy meets.
        is_aside = trial is not None and trial.group.is_rung
        if trial is None or not is_aside or trial.role != Role.PERTURBED:
            self._gather(segment.obs)
        elif segment.first and self.policy.normalizer.active:
            trial.group.obs.append(segment.obs)
        if trial is not None and self._is_typical(trial):
            self.policy.network.visit(self.policy.theta, segment.obs)
        if is_partial:
            if trial is not None:
                trial.group.returns[trial.place] = math.nan
                self.standings.report(trial, math.nan, 0, done=True)
            return 0
        episode = self.memory.record(segment, rng)
        total = episode.total + self.settings.alive_bonus_offset * episode.duration
        if trial is not None:
            self.standings.report(trial, total, episode.length, segment.done)
        if not segment.done:
            return 0
        if trial is not None:
            group = trial.group
            group.returns[trial.place] = total
            group.episodes.append(episode)
            is_aside |= trial.role == Role.ORIGIN
            episode.group = ASIDE if is_aside else group.number if trial.is_seeded else UNGROUPED
            self.pair_has_ended = trial.role == Role.PERTURBED and not self.drawn
        return self.memory.finish(segment.episode)

    def _gather(self, obs: np.ndarray) -> None:
        """In a crowd, the statistics take in many episodes at once, but never lag far behind."""
        if self.settings.n_parallel <= CROWD:
            return self.observe(obs)
        self.unobserved.append(obs)
        self.n_unobserved += len(obs)
        if self.n_unobserved > self.most_unobserved:
            self.catch_up()

    def catch_up(self) -> None:
        if gathered := self.unobserved:
            self.unobserved, self.n_unobserved = [], 0
            # Sums over a few long columns are several times faster when each is contiguous.
            self.observe(np.asfortranarray(np.concatenate(gathered)))
            count = float(self.policy.normalizer.count)
            self.most_unobserved = min(_UNOBSERVED_SHARE * count, _UNOBSERVED_VALUES / self.policy.layout.size)

    def _is_typical(self, trial: Trial) -> bool:
        """Whether the states of this episode stand for those of the model's policy, as an unstable one's do not."""
        return True

    def observe(self, obs: np.ndarray) -> None:
        self.policy.update_statistics(obs)

    def step(self, gradient: th.Tensor, length: float) -> None:
        """Move along a gradient (1, parameters): by ``length`` in the noise's own metric, or as the optimizer does."""
        policy, shape, unit = self.policy, self.perturber.shape, self.perturber.unit
        if not self.settings.normalize_step:
            policy.theta.grad = -gradient[0]
            return policy.step()
        direction, network = to_numpy(gradient).astype(np.float64) * shape, policy.network
        if network.is_bounded:
            # A parameter that presses against its bound leaves the step to the others.
            centre = self.centre().theta
            direction *= np.abs(network.project(centre + np.sign(direction) * shape) - centre) > _AT_BOUND * shape
        if not (norm := np.sqrt(np.square(direction).mean())):
            return
        direction = (direction * shape / norm).astype(np.float32)
        if self.perturber.calibrates:
            direction *= _GRADIENT_PROBE * unit
            effect = output_change(network, self.centre(), direction, self.perturber.typical(self.typical_obs()))
            direction /= max(effect, 1e-6 * unit)
        change = direction * (length * self.span)
        self.move(network.project(centre + change) - centre if network.is_bounded else change)

    def move(self, change: np.ndarray) -> None:
        self.policy.theta.data.add_(th.as_tensor(change[0], device=self.policy.device))

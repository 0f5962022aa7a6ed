"""The search of ``delta_std="auto"``, which measures the noise and the step that a task needs."""

import numpy as np
import torch as th

from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.pssvf.adaptation import WIDEST_NOISE, Scales, after_duel, after_successes, rung_holds, rung_noise
from sb3_pbvf.pssvf.axes import Axes
from sb3_pbvf.pssvf.episodes import UNGROUPED, EpisodeMemory
from sb3_pbvf.pssvf.groups import Group, Role, Trial
from sb3_pbvf.pssvf.origin import Origin
from sb3_pbvf.pssvf.search import Search, SearchSettings

# While the noise is above this share of its widest, only every so many groups run the unperturbed policies too. All do
# in the last part of a call of `learn`, so that it ends with a policy that has been tried.
_WIDE, _CHECK_INTERVAL, _LAST_PART = 0.7, 4, 0.15
# After a warm start, groups also try the policy that it began with, in this last part of a call.
_COMPARING_PART = 0.5
# A rung waits for the wider ones among so many before it: one descent of the ladder.
_AWAITED_RUNGS = 10
# Fine control needs a nearly linear network. If the widest noise fails, fresh hidden layers shrink to this gain, and
# get this share of their biases.
_FINE_GAIN, _FINE_BIASES = 0.42, 0.3
# Of the biases that fresh hidden layers grow during the warm-up: enough to bend a unit within its inputs' usual range.
_HIDDEN_BIAS_STD = 0.6
# Hidden layers get their full noise when the outputs are half as large as the widest noise's unit.
_UNIT_PER_OUTPUT = 2
# The logits shrink by this factor whenever no perturbation of a group has changed the return.
_SOFTENING = 0.9
# On raw returns no duel can be trusted. The model's policy then averages over about the last fifth of the run, and the
# step is this multiple of what `learning_rate` gives.
_AVERAGING, _RAW_STEP = 5, 1.5
# The steepest slope is forgotten over about a thousand episodes, four windows, so that a rare outcome's outlasts it.
_SLOPE_DECAY = 0.999
# After a warm start, a centre that loses a duel keeps this share of its distance from the model's policy. It would
# otherwise wander off from the one region that is known to be good.
_RETREAT = 0.7
# Episodes per move of the model's policy, where no duel decides it: a group's.
_EPISODES_PER_MOVE = 4


class AdaptiveSearch(Search):
    """
    Moves a centre of its own, which the model's policy follows as far as that proves good.

    With a given ``delta_std``, or without ``normalize_step``, the centre is the model's policy itself.
    """

    def __init__(self, perturber: Perturber, memory: EpisodeMemory, settings: SearchSettings) -> None:
        super().__init__(perturber, memory, settings)
        self.scales = Scales(is_warm=not self.policy.is_fresh)
        #: The model's theta as the search left it.
        self.published = self.policy.snapshot().theta
        #: The statistics that it was made for, if they are not the present ones.
        self.statistics: ThetaBatch | None = None
        self.origin: Origin | None = None
        self.output_size = 0.0
        #: Once the ladder has ended, for a policy that is tuned one parameter at a time; and the last pair's axis.
        self.axes: Axes | None = None
        self.axis = 0, 0.0
        #: The number of the newest group whose centre the model's policy followed.
        self.followed = 0

    @property
    def adapts(self) -> bool:
        return self.settings.delta_std is None

    @property
    def noise(self) -> float:
        return self.scales.noise if self.adapts else super().noise

    @property
    def span(self) -> float:
        return self.scales.span if self.adapts else 1.0

    @property
    def on_ladder(self) -> bool:
        # Between choices, only the ratio of the noise to the logits matters, and fresh logits are zero.
        is_scale_free = self.policy.action_dist.smooths_choices and not self.scales.is_warm
        return self.adapts and self.scales.on_ladder and not is_scale_free

    @property
    def is_careful(self) -> bool:
        """Whether every group tries the centre, and the model's policy follows it only then."""
        is_closing = self.settings.progress_remaining < _LAST_PART
        return self.on_ladder or self.scales.is_warm or self.noise < _WIDE * WIDEST_NOISE or is_closing

    @property
    def bias_share(self) -> float:
        """A warm start has found its feedback already."""
        return 1.0 if self.scales.is_warm else super().bias_share

    def rung_has_ended(self) -> bool:
        return bool(self._ready_groups())

    # The model's policy.

    def notice_writes(self) -> None:
        """Weights that a user has set are the new centre."""
        is_written = not np.array_equal(to_numpy(self.policy.theta), self.published[0])
        if is_written:
            self.published, self.scales = self.policy.snapshot().theta, self.scales._replace(is_warm=True)
            self.statistics = None
            self.forget_returns()
            for group in self.groups.open:
                group.centre = None
        if is_written or not self.adapts:
            self.offset = np.zeros_like(self.offset)

    def forget_returns(self) -> None:
        super().forget_returns()
        self.origin = None

    def _publish(self, change: np.ndarray) -> None:
        """Move the model's policy, and leave the centre where it is."""
        if self.settings.learning_rate:
            self.published, self.offset = self.policy.network.project(self.published + change), self.offset - change
            self.policy.theta.data.copy_(th.from_numpy(self.published[0]))

    def _is_typical(self, trial: Trial) -> bool:
        return not self.adapts or trial.role == (Role.CENTRE if trial.group.is_rung else Role.PUBLISHED)

    def observe(self, obs: np.ndarray) -> None:
        # New statistics rewrite weights that a user has set.
        self.notice_writes()
        self.statistics = self.statistics or self.policy.snapshot()
        super().observe(obs)
        self.published = to_numpy(self.policy.theta)[None].copy()

    def _keep_behaviour(self) -> None:
        """The centre's weights grow with the states' spread, which helps it. The model's must act as they did."""
        before, self.statistics, policy = self.statistics, None, self.policy
        if before is not None and self.adapts and not policy.normalizer.anchored and self.offset.any():
            self._act_as(before._replace(theta=self.published))

    def _act_as(self, other: ThetaBatch) -> None:
        policy, self.statistics = self.policy, None
        self._publish(to_numpy(policy.network.rebase(other.to(policy.device), *policy.current()[1:])) - self.published)

    def close_call(self, on_ranks: bool) -> None:
        """End a call of ``learn`` on a policy that has proved itself."""
        self.notice_writes()
        # Where a rare outcome decides the mean, a policy's few episodes prove nothing.
        if (best := self.standings.close_call(self.settings.n_parallel)) and on_ranks:
            self._act_as(best)
        elif self.origin and self.origin.is_better:
            self._act_as(self.origin.policy)
        if self.origin and (self.origin.is_better or self.origin.is_beaten):
            self.origin = None

    def step(self, gradient: th.Tensor, length: float) -> None:
        super().step(gradient, length)
        self.published = to_numpy(self.policy.theta)[None].copy()

    def move(self, change: np.ndarray) -> None:
        if not self.adapts:
            return super().move(change)
        self.offset = self.offset + change

    # Drawing.

    def plan(self, number: int) -> Group:
        group = super().plan(number)
        if self.on_ladder:
            group.noise, group.is_rung = rung_noise(number, self.scales.is_warm), True
            group.roles = group.roles[: None if group.noise == WIDEST_NOISE else 2]
        if self.adapts and (self.is_careful or number % _CHECK_INTERVAL == _CHECK_INTERVAL - 1):
            group.roles = [Role.CENTRE, *[Role.PUBLISHED] * (not group.is_rung), *group.roles]
        is_due = self.settings.progress_remaining < _COMPARING_PART and not group.is_rung
        if self.adapts and is_due and self.origin and not self.origin.is_beaten:
            group.roles.insert(0, Role.ORIGIN)
        return group

    def draw(self) -> ThetaBatch:
        self.notice_writes()
        if self.groups.waiting and not self.groups.waiting[0].place and not self.on_ladder:
            # It may have been planned, for its seed, before the ladder ended.
            self.groups.waiting[0].group.is_rung = False
        if self.scales.is_warm and self.origin is None:
            self.origin = Origin(self.policy.snapshot())
        return super().draw()

    def _rival(self, role: Role) -> ThetaBatch:
        return self.origin.policy.copy() if self.origin and role == Role.ORIGIN else super()._rival(role)

    def _perturb(self, trial: Trial) -> ThetaBatch:
        if self.axes is None or not (self.adapts and self.settings.mirrored):
            return super()._perturb(trial)
        network, centre = self.policy.network, self.centre()
        if not self.drawn:
            axis, size = self.axis = self.axes.next_axis()
            length = size * self.span * network.size**0.5
            change = length * network.fan_in_scale() * (np.arange(network.size) == axis)
            self.drawn = self.perturber.around(centre, np.stack([change, -change]))
        # One that a bound has cancelled says nothing about the size.
        if ((policy := self.drawn.pop()).theta != network.project(centre.theta)).any():
            trial.group.axes[trial.place] = self.axis
        return policy

    def _factors(self) -> np.ndarray | None:
        return self.axes.sizes / self.axes.noise if self.axes is not None and self.adapts else None

    def _unit(self, noise: float) -> float:
        """How large the outputs are. Relative to that, a policy of tiny actions is perturbed as any other is."""
        return min(max(noise / WIDEST_NOISE, _UNIT_PER_OUTPUT * self.output_size), 1.0) if self.adapts else 1.0

    def begin(self, first_obs: np.ndarray) -> None:
        self.notice_writes()
        super().begin(first_obs)

    def calibrate(self) -> None:
        # Only on the ladder: later, wide noise and large outputs would feed each other.
        measures_span = self.on_ladder and self.scales.is_warm and self.perturber.scale_noise
        measures_unit = self.adapts and self.perturber.calibrates and (self.on_ladder or self.noise < WIDEST_NOISE)
        if measures_span or measures_unit:
            obs = self.perturber.typical(self.typical_obs())
            self.output_size = float(np.sqrt(np.square(self.policy.network.outputs(self.centre(), obs[None])).mean()))
        if measures_span:
            self.scales = self.scales._replace(span=max(_UNIT_PER_OUTPUT * self.output_size, 1.0))
        super().calibrate()

    # Adapting.

    def _holds(self, group: Group) -> bool:
        return rung_holds(group.returns_of(Role.CENTRE), group.returns_of(Role.PERTURBED))

    def _ready_groups(self) -> list[Group]:
        """Those that have ended, and rungs that already hold; but no rung before the wider ones."""
        ready: list[Group] = []
        for index, group in enumerate(self.groups.open):
            earlier = self.groups.open[max(index - _AWAITED_RUNGS, 0) : index] if group.is_rung else []
            is_decided = group.is_finished or (group.is_rung and self._holds(group))
            if is_decided and all(own.is_finished or own.noise <= group.noise for own in earlier):
                ready.append(group)
        return ready

    def adapt(self, n_episodes: int, on_ranks: bool) -> None:
        """
        Judge the groups that have ended, and let the model's policy follow the centre.

        :param on_ranks: False where the usual outcome misleads, so that a duel does too.
        """
        self.notice_writes()
        self.catch_up()
        self._keep_behaviour()
        returns = {episode.total for episode in self.memory.recent()} if self.adapts else set()
        # While all returns are equal the centre only explores.
        follows = len(returns) > 1
        for group in self._ready_groups():
            if group.is_finished:
                self.groups.open.remove(group)
            if group.is_rung:
                self._judge_rung(group)
            elif self.adapts:
                self._judge_noise(group)
                self._judge_origin(group)
                if on_ranks and follows:
                    self._judge_duel(group)
        self.standings.advance(is_tried=self.is_careful or not follows)
        if follows and not on_ranks:
            self.scales = self.scales._replace(step=_RAW_STEP)
            self._publish(self.offset * min(_AVERAGING * n_episodes / self.memory.n_seen, 1))
        elif follows and not self.is_careful:
            self._publish(self.offset * (1 - (1 - self.scales.following) ** (n_episodes / _EPISODES_PER_MOVE)))
            self.followed = self.groups.newest

    def _judge_rung(self, group: Group) -> None:
        """The first rung that holds ends the ladder."""
        if self.on_ladder and self._holds(group):
            # Under the widest noise, long first steps saturate the actions before any feedback is found.
            step = 1.0 if group.noise == WIDEST_NOISE else self.scales.step
            self.scales = self.scales._replace(noise=group.noise, step=step, on_ladder=False)
            if self.policy.network.is_tuned_singly and self.perturber.scale_noise and self.settings.mirrored:
                self.axes = Axes(np.full(self.policy.network.size, group.noise))
            if group.noise < WIDEST_NOISE and not self.published[0, self.perturber.is_last].any():
                shrink = min(_FINE_GAIN / self.policy.init_gain, 1)
                fine = shrink * self.published + _FINE_BIASES * self._hidden_biases()
                self._publish(np.where(self.perturber.is_hidden_dense, fine - self.published, 0))
                self.scales = self.scales._replace(bias_share=1.0)
                self.offset, self.perturber.sensitivity = np.zeros_like(self.offset), None
        if not self.on_ladder and group.noise == self.noise:
            group.is_rung = False
            for episode in group.episodes:
                episode.group = UNGROUPED if group.seed is None else group.number
            for obs in group.obs:
                self.observe(obs)
        self.calibrate()

    def _hidden_biases(self) -> np.ndarray:
        """The same for every model, whose weights are random anyway."""
        biases = _HIDDEN_BIAS_STD * np.random.default_rng(0).standard_normal(self.offset.shape, np.float32)
        return biases * (self.perturber.is_bias & self.perturber.is_hidden_dense)

    def grow_biases(self) -> None:
        """Without biases, tanh units give only odd functions. Those are soon searched, and then the others are due."""
        if self.adapts and not self.scales.is_warm and (growth := self.bias_share - self.scales.bias_share) > 0:
            self.move(growth * self._hidden_biases() * bool(self.settings.learning_rate))
            self.scales = self.scales._replace(bias_share=self.bias_share)

    def _judge_noise(self, group: Group) -> None:
        if self.axes is not None and self.settings.mirrored:
            self.axes = self.axes.after(group.successes_by_axis())
            self.scales = self.scales._replace(noise=self.axes.noise)
        elif (rate := group.success_rate()) is not None:
            self.scales = after_successes(self.scales, rate, group.noise)
        outcomes = {*group.returns_of(Role.PERTURBED), *group.returns_of(Role.CENTRE)}
        if self.policy.action_dist.smooths_choices and self.noise >= self.scales.widest_noise and len(outcomes) == 1:
            # The centre chooses as before, and the noise can again change its choices.
            self.offset = self.offset + np.where(self.perturber.is_last, self.centre().theta * (_SOFTENING - 1), 0)

    def _judge_origin(self, group: Group) -> None:
        origin, published = group.returns_of(Role.ORIGIN), group.returns_of(Role.PUBLISHED)
        if self.origin and origin and published:
            self.origin = self.origin.with_lead(published[0] - origin[0])

    def _judge_duel(self, group: Group) -> None:
        centre, published = group.returns_of(Role.CENTRE), group.returns_of(Role.PUBLISHED)
        if not (centre and published):
            return
        if centre != published:
            self.scales = after_duel(self.scales, centre > published)
        # Among many environments, a group with one long episode ends late, and must not lead back to its old centre.
        if centre >= published and group.number >= self.followed:
            self.followed = group.number
            way = self.offset if group.centre is None else group.centre - self.published
            self._publish(self.scales.following * way)
        elif centre < published and self.scales.is_warm:
            self.offset = self.offset * np.float32(_RETREAT)

    def step_share(self, gradient: th.Tensor, n_episodes: float, on_ranks: bool) -> float:
        """
        What multiplies the length that ``learning_rate`` gives.

        Steps of one length would follow the usual sign of the raw returns' slope, and not its mean.
        """
        if not self.adapts or on_ranks:
            return self.scales.step if self.adapts else 1.0
        slope = float(np.linalg.norm(to_numpy(gradient) * self.perturber.shape)) * self.noise
        self.scales = self.scales._replace(steepest=max(slope, self.scales.steepest * _SLOPE_DECAY**n_episodes))
        return self.scales.step * slope / (self.scales.steepest or 1)

    # Checkpoints.

    def export(self) -> dict[str, np.ndarray]:
        self.notice_writes()
        state = {"offset": self.offset, "groups": self.groups.export(), "n_planned": self.groups.n_planned}
        state |= {} if self.axes is None else {"axes": self.axes.sizes, "n_pairs": self.axes.n_pairs}
        return {name: np.asarray(value) for name, value in (self.scales._asdict() | state).items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.scales = Scales(**{name: arrays[name].item() for name in Scales._fields if name in arrays})
        self.offset, self.published = arrays["offset"], self.policy.snapshot().theta
        self.axes = Axes(arrays["axes"], int(arrays["n_pairs"])) if "axes" in arrays else None
        self.groups.restore(arrays["groups"], int(arrays["n_planned"]))

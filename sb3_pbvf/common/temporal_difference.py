"""What PSVF and the PAVFs share: replay, the critic's temporal-difference step, and the actor's ascent."""

import copy
import math
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import Schedule, TrainFrequencyUnit
from stable_baselines3.common.utils import polyak_update, update_learning_rate
from torch import nn

from sb3_pbvf.checks import check_choice, check_count, check_flag, check_memory, check_number
from sb3_pbvf.common.collector import Collector, Segment
from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.common.labels import FreshLabels, StoredLabels
from sb3_pbvf.common.parameter_based import ParameterBasedAlgorithm, read_arrays
from sb3_pbvf.common.replay_buffer import ThetaReplayBuffer, Transitions
from sb3_pbvf.critics.candidates import Candidates, ThetaCandidates
from sb3_pbvf.critics.encodings import ProbingEncoding, make_encoding
from sb3_pbvf.critics.transition_critic import TransitionCritic
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.network import Policies

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="TemporalDifferenceAlgorithm")

_DEFAULTS: dict[str, Any] = {
    "policy_kwargs": {"activation_fn": nn.ReLU},
    "critic_kwargs": {
        "net_arch": [128, 128],
        "activation_fn": nn.SiLU,
        "layer_norm": True,
        "normalize_targets": True,
        "theta_decay": 3.0,
        "theta_gain": 0.01,
        "weight_decay": 0.03,
        "soap": True,
        "forecast_coef": 1.0,
    },
    "buffer_size": {"count": 1_000_000, "bytes": 2e9},
    "transitions_per_step": 3.6,
}
# Of the replay buffer, in a checkpoint: enough to keep the critic from forgetting when training goes on.
_CHECKPOINT_BYTES = 16e6
# How fast the critic's scale follows the targets.
_RESCALING_RATE = 0.02
# After a change of `gamma`, the critic trains until its old values have decayed by this many factors of e; and for at
# least so many steps, in which it can fit the new ones.
_FORGETTING, _FEWEST_REFITTING_STEPS = 5, 500


class TemporalDifferenceAlgorithm(ParameterBasedAlgorithm):
    """
    An off-policy actor-critic whose critic reads theta.

    :param learning_rate: Of the policy. May be a schedule.
    :param critic_learning_rate: May be a schedule.
    :param delta_std: Size of the perturbations that explore. May be a schedule.
    :param scale_noise: Read ``delta_std`` as the change of the policy's outputs, and not of each parameter.
    :param resample_freq: Steps for which a perturbation runs; None for one episode.
    :param relabel_std: Train the critic on fresh policies this far from the current one; None trains it on the
        policies that ran.
    :param encoding: How the critic sees a policy: ``"flat"`` parameters, or its actions in ``"probing"`` states.
    :param n_probes: Number of probing states.
    :param buffer_size: Transitions kept. By default a million, or as many as fit in 2 GB.
    :param learning_starts: Transitions that the buffer must hold before training.
    :param batch_size: Transitions per step of the critic.
    :param actor_batch_size: States per step of the policy; by default ``batch_size``, and at most the buffer's.
    :param train_freq: Vector steps between updates, or SB3's ``(n, "step")`` or ``(n, "episode")``.
    :param gradient_steps: Of the critic, per update; -1 for one per transition collected. By default they keep pace
        with the transitions, whatever the number of environments.
    :param policy_delay: Steps of the critic per step of the policy.
    :param n_steps: Rewards summed in a target before it bootstraps.
    :param tau: How far the target network moves to the critic, every ``target_update_interval`` steps of the critic.
    :param saturation_coef: Penalty on the policy's squared outputs, which keeps their gradients alive.
    :param critic_kwargs: For ``TransitionCritic``.
    """

    schedules: ClassVar[tuple[str, ...]] = ("learning_rate", "critic_learning_rate", "delta_std")
    defaults = _DEFAULTS
    remedy_for_no_update = "Train for longer, or lower `learning_starts` or `train_freq`."
    #: Whether the critic is a Q.
    reads_actions: ClassVar[bool] = True
    critic_learning_rate: float | Schedule
    scale_noise: bool
    resample_freq: int | None
    relabel_std: float | None
    encoding: str
    n_probes: int
    buffer_size: int | None
    learning_starts: int
    batch_size: int
    actor_batch_size: int | None
    train_freq: int | tuple[int, str]
    gradient_steps: int | None
    policy_delay: int
    gamma: float
    n_steps: int
    tau: float
    target_update_interval: int
    saturation_coef: float
    critic_kwargs: dict[str, Any] | None

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._n_new = self._n_new_episodes = 0  # Transitions and episodes since the last update.
        self._n_steps_owed = 0  # Of the critic, before it holds the values of a changed `gamma`.
        self._n_critic_steps = 0
        super().__init__(arguments)

    # What a subclass supplies.

    @abstractmethod
    def _action_size(self) -> int:
        """Width of what the critic reads beside the state and theta."""

    @abstractmethod
    def _taken(self, batch: Transitions) -> th.Tensor:
        """That input, for the stored transitions."""

    @abstractmethod
    def _chosen(self, outputs: th.Tensor) -> th.Tensor:
        """That input, for a policy with these outputs."""

    @abstractmethod
    def _objective(self, batch: Transitions, outputs: th.Tensor, encoding: th.Tensor) -> th.Tensor:
        """A scalar whose gradient is the actor's, given the policy's outputs (1, states, outputs) and encoding."""

    # Set-up.

    def _check_arguments(self) -> None:
        if isinstance(self.train_freq, (tuple, list)):
            count, unit = self.train_freq if len(self.train_freq) == 2 else (None, None)
            unit = unit.value if isinstance(unit, TrainFrequencyUnit) else unit
            check_choice("the unit of train_freq", unit, ("step", "episode"))
            check_count("train_freq", count)
            self.train_freq = count if unit == "step" else (count, unit)  # type: ignore[assignment]
        else:
            check_count("train_freq", self.train_freq)
        check_choice("encoding", self.encoding, ("flat", "probing"))
        check_flag("scale_noise", self.scale_noise)
        counts = "n_probes batch_size policy_delay n_steps target_update_interval"
        for name in counts.split():
            check_count(name, getattr(self, name))
        check_count("learning_starts", self.learning_starts, 0)
        check_count("buffer_size", self.buffer_size, optional=True)
        check_count("resample_freq", self.resample_freq, optional=True)
        check_count("actor_batch_size", self.actor_batch_size, optional=True)
        check_count("gradient_steps", self.gradient_steps, -1, optional=True)
        check_number("gamma", self.gamma, 0, 1)
        check_number("tau", self.tau, 0, 1, above=True)
        check_number("saturation_coef", self.saturation_coef)
        if self.relabel_std is not None:
            check_number("relabel_std", self.relabel_std)

    def _setup_algorithm(self) -> None:
        limits = self.defaults["buffer_size"]
        self.replay_buffer = ThetaReplayBuffer(self.policy.network, self.buffer_size, self.resample_freq or 100, limits)
        self._perturber = Perturber(self.policy, self.scale_noise, self.rng)
        encoding = make_encoding(self.encoding, self.policy, self.n_probes)
        kwargs = self._critic_kwargs(self.defaults["critic_kwargs"], self.critic_kwargs)
        self.critic = TransitionCritic(self.policy, encoding, self._action_size(), **kwargs).to(self.device)
        self._labels = (
            StoredLabels(encoding, self.replay_buffer, self.batch_size)
            # A critic that does not read what was done can credit a transition only to the policy that ran.
            if self.relabel_std is None or not self._action_size()
            else FreshLabels(encoding, self._perturber, self.relabel_std, self.batch_size)
        )
        self.critic_target = copy.deepcopy(self.critic.head).requires_grad_(False)
        self.critic_optimizer = self.critic.head.make_optimizer(self._scheduled("critic_learning_rate"))

    def _check_memory(self) -> None:
        buffer = self.replay_buffer
        # If episodes decide when theta changes, their length is not known yet; the buffer is checked as it fills.
        n_policies = buffer.capacity / self.resample_freq if self.resample_freq else len(buffer.policies)
        check_memory(
            f"A buffer of {buffer.capacity:,} transitions, with policies of {self.policy.network.size:,} parameters,",
            buffer.capacity * buffer.transition_bytes + n_policies * buffer.policy_bytes,
            "Lower `buffer_size` or raise `resample_freq`.",
        )

    # Collecting.

    def _begin_collecting(self) -> None:
        assert self._collector is not None
        self.replay_buffer.forget_running()
        self._perturber.begin(self._collector.rows[0], self._sample_rows(64) if self.replay_buffer.size() else None)

    def next_policy(self) -> tuple[Policies, float]:
        return self._perturber.draw(self._scheduled("delta_std"), mirrored=False)[0], self.resample_freq or math.inf

    def store(self, segment: Segment) -> None:
        self.replay_buffer.add(segment)
        self.policy.observe(segment.rows[:-1])
        if not self.resample_freq and segment.done and len(self.replay_buffer.policies) % 256 == 0:
            self._check_memory()

    def _round_is_over(self) -> bool:
        if isinstance(self.train_freq, tuple):
            return self._n_new_episodes >= self.train_freq[0]
        return self._n_new >= self.train_freq * self.n_envs

    def record_step(self, obs: Any, dones: np.ndarray) -> bool:
        super().record_step(obs, dones)
        self._n_new, self._n_new_episodes = self._n_new + len(dones), self._n_new_episodes + dones.tolist().count(True)
        return self._round_is_over()

    def _active_collector(self) -> Collector:
        if self._round_is_over():
            self._n_new = self._n_new_episodes = 0
        return super()._active_collector()

    def _rollout(self, callback: BaseCallback) -> bool:
        going_on = super()._rollout(callback)
        if self._n_updates == 0 and self.replay_buffer.size():
            self._perturber.calibrate(self._sample_rows(32))
        return going_on

    def update_is_due(self) -> bool:
        is_filled = self.replay_buffer.size() >= max(min(self.learning_starts, self.replay_buffer.capacity), 1)
        # With many environments, the budget can end before the first round does.
        is_last_chance = self._n_updates == 0 and self.num_timesteps >= self._total_timesteps
        return is_filled and (self._round_is_over() or is_last_chance)

    # Training.

    def _sample_rows(self, n: int) -> np.ndarray:
        return self.replay_buffer.arrays["rows"][self.replay_buffer.pick(n, self.rng)]

    def _sample(self, n: int, rng: np.random.Generator | None = None) -> Transitions:
        """Transitions, as tensors."""
        buffer = self.replay_buffer
        batch = buffer.transitions(buffer.pick(n, rng or self.rng), self.n_steps, self.gamma)
        return Transitions(*(th.as_tensor(field, device=self.device) for field in batch))

    def train(self, gradient_steps: int | None = None) -> None:
        """Alternate steps of the critic and of the policy."""
        n_steps = self.gradient_steps if gradient_steps is None else gradient_steps
        if n_steps is None or n_steps < 0:
            n_steps = math.ceil(self._n_new / (self.defaults["transitions_per_step"] if n_steps is None else 1))
        self._take_steps(n_steps, moves_policy=True)
        self._perturber.calibrate(self._sample_rows(32))

    def _follow_gamma(self) -> None:
        if self._n_critic_steps and self.gamma != self._critic_gamma:
            decay = self.tau * (1 - self.gamma**self.n_steps) / self.target_update_interval
            # With little or no discount the old values never decay, and the critic trains for as long as it had.
            n_steps = _FORGETTING / max(decay, _FORGETTING / self._n_critic_steps)
            self._n_steps_owed = max(math.ceil(n_steps), _FEWEST_REFITTING_STEPS)
        self._critic_gamma = self.gamma

    def _take_steps(self, n_steps: int, moves_policy: bool, progress_remaining: float | None = None) -> None:
        self._follow_gamma()
        self._n_steps_owed = max(self._n_steps_owed - n_steps, 0)
        update_learning_rate(self.critic_optimizer, self._scheduled("critic_learning_rate", progress_remaining))
        if self._n_critic_steps == 0:
            self._prepare_critic()
        while n_steps > 0:
            # The target network stands still for a while, so these steps' batches and targets are made together.
            until_update = self.target_update_interval - self._n_critic_steps % self.target_update_interval
            n_batches = min(n_steps, until_update, 32)
            self._train_on_fixed_targets(n_batches, moves_policy)
            if n_batches == until_update:
                polyak_update(self.critic.head.parameters(), self.critic_target.parameters(), self.tau)
            n_steps -= n_batches

    def _prepare_critic(self) -> None:
        if isinstance(self.critic.encoding, ProbingEncoding):
            self.critic.encoding.choose(self._sample_rows(4 * self.n_probes), self.rng)
        # Without a first scale, the untrained network's noise would drown small rewards.
        gains = self._sample(1024).gains
        self._rescale(th.cat([gains, -gains]))

    def _rescale(self, targets: th.Tensor) -> None:
        for head in self.critic.head, self.critic_target:
            head.rescale(targets.reshape(-1, 1), _RESCALING_RATE)

    def _train_on_fixed_targets(self, n_batches: int, moves_policy: bool) -> None:
        head = self.critic.head
        shape = n_batches, self._labels.n_groups, math.ceil(self.batch_size / self._labels.n_groups)
        batch = Transitions(*(field.unflatten(0, shape) for field in self._sample(math.prod(shape))))
        with th.no_grad():
            policies, next_outputs = self._labels(batch)
            next_inputs = self.critic.inputs(batch.next_rows, self._chosen(next_outputs))
            next_values = [self.critic_target(own, next_inputs[k], index) for k, (own, index) in enumerate(policies)]
            targets = batch.gains + batch.discounts * self.critic_target.to_values(th.stack(next_values))[..., 0]
            self._rescale(targets)
            inputs, targets = self.critic.inputs(batch.rows, self._taken(batch)), head.standardise(targets[..., None])
            targets, weights = self.critic.with_forecasts(targets, batch.changes)
        for k, (encodings, index) in enumerate(policies):
            errors = head(encodings, inputs[k], index, forecast=True) - targets[k]
            self.critic_optimizer.zero_grad()
            # The slope of the weighted squared error, with no graph for the loss.
            errors.backward(errors.detach() * weights)
            self.critic_optimizer.step()
            self._n_critic_steps += 1
            if moves_policy and self._n_critic_steps % self.policy_delay == 0:
                if self.actor_batch_size:
                    own = self._sample(min(self.actor_batch_size, self.replay_buffer.size()))
                else:
                    own = Transitions(*(field[k].flatten(0, 1) for field in batch))
                self._step_policy(own, self.policy)
        loss, value = errors.detach()[..., 0].square().mean(), head.to_values(targets[..., 0].mean())
        self._record({"critic_loss": float(loss), "target_value": float(value)})

    def _actor_gradient(self, batch: Transitions, policy: ThetaPolicy) -> th.Tensor:
        """What the policy ascends: the algorithm's gradient, and a pull away from saturation."""
        encoding, network = self.critic.encoding, policy.network
        if isinstance(encoding, ProbingEncoding):
            # One pass serves both kinds of state.
            rows = th.cat([batch.rows, encoding.probes])
            outputs, probed = network.outputs(policy.current(), rows[None]).split([len(batch.rows), self.n_probes], 1)
            encoded = encoding.summarise(policy.head.behaviour(probed))
        else:
            encoded = ThetaCandidates(policy).encode(encoding)
            outputs = network.outputs(policy.current(), batch.rows[None])
        objective = self._objective(batch, outputs, encoded)
        if self.saturation_coef and policy.head.saturates:
            objective = objective - self.saturation_coef * outputs[..., : network.shapes[-1][1]].square().mean()
        return th.autograd.grad(objective, policy.theta)[0]

    def _step_policy(self, batch: Transitions, policy: ThetaPolicy) -> None:
        policy.theta.grad = -self._actor_gradient(batch, policy)
        policy.optimizer.step()

    # The critic without an environment.

    def stored_policies(self) -> list[Policies]:
        return list(self.replay_buffer.policies.values())

    def _require_critic(self) -> None:
        if not self._n_critic_steps or not self.replay_buffer.size():
            raise ValueError("The critic has not been trained: call `learn` or `learn_offline` first")
        self._follow_gamma()
        if self._n_steps_owed:
            self._whole_or_undone(
                lambda: self._take_steps(self._n_steps_owed, moves_policy=False, progress_remaining=1.0)
            )

    @th.no_grad()
    def _estimate(self, candidates: list[Candidates], obs: Any, action: Any) -> tuple[th.Tensor, None]:
        self._require_critic()
        if action is not None and (obs is None or not self.reads_actions):
            raise ValueError("`action` needs `obs`, and a critic Q(s, a, θ): PAVF's or StochasticPAVF's")
        own_rows, is_batch = (self.replay_buffer.start_rows(64), False) if obs is None else self.policy.rows_of(obs)
        self.policy.layout.check(own_rows)
        rows, head, values = th.as_tensor(own_rows, device=self.device), self.policy.head, []
        if action is not None:
            if np.size(action) != len(rows) * head.action_size:
                raise ValueError(f"`action` must hold one action for each of the {len(rows)} observations")
            given = head.features(th.as_tensor(head.from_env(np.asarray(action)), device=self.device))
        for candidate in candidates:
            encodings = candidate.encode(self.critic.encoding)
            behaviours = candidate.behaviour(rows)
            for encoding, behaviour in zip(encodings, behaviours, strict=True):
                actions = self._first_actions(behaviour) if action is None else given[None]
                each = self.critic(rows.expand(len(actions), -1, -1), actions, encoding[None])
                values.append(self.critic.head.to_values(each.mean(0)))
        return th.stack(values) if is_batch else th.stack(values).mean(1), None

    def _first_actions(self, behaviour: th.Tensor) -> th.Tensor:
        """Critic inputs (choices, states, features) whose values average to that of behaving so."""
        return behaviour[None, :, : self._action_size()]

    def _teach(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        self._require_critic()
        # A linear policy must move each of its few weights much further than a wide one.
        learning_rate, n_steps = 0.2 / (student.network.shapes[-1][0] + 1), n_steps or 500
        for step in range(n_steps):
            update_learning_rate(student.optimizer, learning_rate * (1 - step / n_steps))
            self._step_policy(self._sample(self.batch_size, rng), student)

    def learn_offline(self: SelfAlgorithm, data: Any = None, n_steps: int | None = None) -> SelfAlgorithm:
        """
        Add a saved replay buffer to the model's, and train on both. No environment step is taken.

        :param data: The path given to ``save_replay_buffer``, by PSVF or a PAVF with the same policy architecture.
        :param n_steps: Steps of the critic; by default, as many as collecting the data would have brought.
        """
        check_count("n_steps", n_steps, optional=True)
        buffer = self.replay_buffer
        if data is not None:
            arrays = read_arrays(data)
            buffer.check(arrays)
            if (needed := buffer.size() + len(arrays["rewards"])) > buffer.capacity:
                raise ValueError(f"The data does not fit in the buffer: raise `buffer_size` to {needed}")
            buffer.extend(arrays)
            self.policy.observe(arrays["rows"])
        if not buffer.size():
            raise ValueError("There is no data to learn from")
        self._perturber.calibrate(self._sample_rows(64))
        n_steps = n_steps or math.ceil(buffer.size() / self.defaults["transitions_per_step"])
        self._update(lambda: self.train(n_steps), progress_remaining=1.0)
        return self

    # Checkpoints.

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [*super()._optimizers(), self.critic_optimizer]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_perturber", "_labels"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "critic", "critic_target", "critic_optimizer"], variables

    def _export_experience(self) -> dict[str, np.ndarray]:
        return self.replay_buffer.export(_CHECKPOINT_BYTES)

    def _restore_experience(self, arrays: dict[str, np.ndarray]) -> None:
        self.replay_buffer.reset()
        self.replay_buffer.extend(arrays)
        if arrays and not self.policy.normalizer.count:
            self.policy.observe(arrays["rows"])

    def _export_buffer(self) -> dict[str, np.ndarray]:
        return self.replay_buffer.export()

    def _check_buffer(self, arrays: dict[str, np.ndarray]) -> None:
        self.replay_buffer.check(arrays)

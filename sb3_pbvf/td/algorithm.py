"""What PSVF and the PAVFs share: replay, the critic's temporal-difference step, and the actor's ascent."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import update_learning_rate

from sb3_pbvf.checks import check_choice, check_count, check_memory, check_number
from sb3_pbvf.common.collector import Segment
from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.parameter_based import ParameterBasedAlgorithm, read_arrays
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.td import offline
from sb3_pbvf.td.buffer import ThetaReplayBuffer, Transitions
from sb3_pbvf.td.critic import MlpTransitionCritic, TransitionCritic
from sb3_pbvf.td.equations import saturation_penalty, td_target
from sb3_pbvf.td.relabelling import FreshLabels, StoredLabels
from sb3_pbvf.td.settings import DEFAULTS

# Batches whose targets are made in one pass. More would take memory and save no further time.
_MOST_BATCHES = 32
# States on which the noise is calibrated: at a start, and after each update, where a running mean smooths it.
_FIRST_CALIBRATION, _CALIBRATION = 64, 32
# Sampled states per probing state, so that the probes are seldom picked twice.
_STATES_PER_PROBE = 4
# Transitions that set the critic's first scale: enough to meet rewards that come once in a few hundred steps.
_SCALING_SAMPLE = 1024
# Start states that an estimate averages over, which gives their mean to an eighth of their spread.
_N_STARTS = 64
# Zero-shot learning: its steps, and how far each moves the student's outputs. Adam's rate is this over the last layer's
# fan-in, since a linear policy must move each of its few weights much further than a wide one.
_ASCENT_STEPS, _ASCENT_RATE = 500, 0.2
# After a change of `gamma`, the critic trains until its old values have decayed by this many factors of e; and for at
# least so many steps, in which it can fit the new ones.
_FORGETTING, _FEWEST_REFITTING_STEPS = 5, 500
# If episodes decide when theta changes: their assumed length, and how many new policies pass between memory checks.
_TYPICAL_EPISODE, _POLICIES_PER_CHECK = 100, 256


class TemporalDifferenceAlgorithm(ParameterBasedAlgorithm):
    """
    An off-policy actor-critic whose critic reads theta.

    :param resample_freq: Steps for which a perturbation runs; None for one episode.
    :param relabel_std: Train the critic on fresh policies this far from the current one; None trains it on the
        policies that ran.
    :param buffer_size: Transitions kept. By default a million, or as many as fit in 2 GB.
    :param learning_starts: Transitions that the buffer must hold before training.
    :param batch_size: Transitions per step of the critic.
    :param actor_batch_size: States per step of the policy; by default ``batch_size``, and at most the buffer's.
    :param train_freq: Vector steps between updates, or SB3's ``(n, "step")`` or ``(n, "episode")``.
    :param gradient_steps: Of the critic, per update; -1 for one per transition collected. By default they keep pace
        with the transitions, whatever the number of environments.
    :param policy_delay: Steps of the critic per step of the policy.
    :param n_steps: Rewards summed in a target before it bootstraps.
    :param tau: How far the target network moves to the critic.
    :param target_update_interval: Steps of the critic between those moves.
    :param saturation_coef: Penalty on the policy's squared outputs, which keeps their gradients alive.
    :param critic_class: A subclass of ``TransitionCritic``; by default the paper's MLP.
    """

    defaults = DEFAULTS
    remedy_for_no_update = "Train for longer, or lower `learning_starts` or `train_freq`."
    saved_parts = ("critic", "critic_target", "critic_optimizer")
    rebuilt_parts = ("_perturber", "_labels")
    #: Whether the critic is a Q.
    reads_actions: ClassVar[bool] = True
    critic: TransitionCritic

    def __init__(
        self, *args: Any, resample_freq: int | None, relabel_std: float | None, learning_starts: int,
        actor_batch_size: int | None, train_freq: int | tuple[int, str], policy_delay: int, n_steps: int, tau: float,
        target_update_interval: int, saturation_coef: float, **kwargs: Any,
    ) -> None:  # fmt: skip
        self.resample_freq, self.relabel_std, self.learning_starts = resample_freq, relabel_std, learning_starts
        self.actor_batch_size, self.train_freq, self.policy_delay = actor_batch_size, train_freq, policy_delay
        self.n_steps, self.tau, self.target_update_interval = n_steps, tau, target_update_interval
        self.saturation_coef = saturation_coef
        self._n_new = self._n_new_episodes = 0  # Transitions and episodes since the last update.
        self._n_critic_steps = 0
        self._n_steps_owed = 0  # Of the critic, before it holds the values of a changed `gamma`.
        super().__init__(*args, **kwargs)

    # What a subclass supplies. "Actions" are whatever its critic reads beside the state and theta.

    def _action_size(self) -> int:
        return self.policy.action_dist.feature_size

    def _actions_taken(self, batch: Transitions) -> th.Tensor:
        return self.policy.action_dist.features(batch.actions)

    @abstractmethod
    def _actions_chosen(self, outputs: th.Tensor) -> th.Tensor:
        """Those of a policy with these outputs."""

    def _first_actions(self, behaviour: th.Tensor) -> th.Tensor:
        """Actions (choices, states, features) whose values average to that of behaving so."""
        return behaviour[None, :, : self._action_size()]

    @abstractmethod
    def _objective(
        self, critic: Callable, outputs: th.Tensor, encoding: th.Tensor, batch: Transitions, rng: np.random.Generator
    ) -> th.Tensor:
        """
        A scalar whose gradient is the actor's, given the policy's outputs (1, states, outputs) and encoding.

        ``critic(actions, encoding)`` gives the values of the batch's states.
        """

    # The update.

    def train(self, gradient_steps: int | None = None, update_policy: bool = True) -> None:
        """Alternate steps of the critic and of the policy."""
        critic, n_steps = self.critic, self._prepare_training(gradient_steps)
        while n_steps > 0:
            # The target network stands still for a while, so these steps' batches and targets are made together.
            until_update = self.target_update_interval - self._n_critic_steps % self.target_update_interval
            n_batches, n_groups = min(n_steps, until_update, _MOST_BATCHES), self._labels.n_groups
            batches = self._sample((n_batches, n_groups, math.ceil(self.batch_size / n_groups)), self.rng)
            thetas, next_outputs = self._labels(batches)  # θ̃, and π_θ̃(s′)
            next_values = critic.target_values(batches.next_obs, self._actions_chosen(next_outputs), thetas)
            targets = td_target(batches.returns, batches.discounts, next_values)
            for k in critic.regress(batches, self._actions_taken(batches), thetas, targets):  # Q(s, a, θ̃) → y
                self._n_critic_steps += 1
                if update_policy and self._n_critic_steps % self.policy_delay == 0:
                    n_states = min(self.actor_batch_size or 0, self.replay_buffer.size())
                    batch = self._sample((n_states,), self.rng) if n_states else batches.flat_batch(k)
                    self._step_actor(self.policy, batch, self.rng)  # θ ← θ + α ∇θ J
            if n_batches == until_update:
                critic.update_target(self.tau)
            n_steps -= n_batches
            self._record({"critic_loss": critic.last_loss, "target_value": float(targets.mean())})
        self._perturber.calibrate(self.replay_buffer.sample_obs(_CALIBRATION, self.rng))

    def actor_gradient(self, policy: ThetaPolicy, batch: Transitions, rng: np.random.Generator) -> th.Tensor:
        """What a policy ascends on the batch's states: the algorithm's gradient, and a pull away from saturation."""
        encoding, outputs = self.critic.encoding.with_outputs(policy, batch.obs)
        critic = partial(self.critic, self.critic.standardise_obs(batch.obs)[None])
        objective = self._objective(critic, outputs, encoding, batch, rng)
        if self.saturation_coef and policy.action_dist.saturates:
            # Without the last outputs, which do not depend on the state.
            objective = objective - self.saturation_coef * saturation_penalty(
                outputs[..., : policy.network.shapes[-1][1]]
            )
        return th.autograd.grad(objective, policy.theta)[0]

    def _step_actor(self, policy: ThetaPolicy, batch: Transitions, rng: np.random.Generator) -> None:
        policy.theta.grad = -self.actor_gradient(policy, batch, rng)
        policy.optimizer.step()

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Transitions:
        """Transitions as tensors, with these leading dimensions."""
        buffer = self.replay_buffer
        batch = buffer.transitions(buffer.pick(math.prod(shape), rng), self.n_steps, self.gamma)
        return Transitions(*(th.as_tensor(field, device=self.device).unflatten(0, shape) for field in batch))

    def _prepare_training(self, gradient_steps: int | None) -> int:
        """Ready a critic that has never trained, and give the number of steps to take."""
        n_steps = self.gradient_steps if gradient_steps is None else gradient_steps
        if n_steps is None or n_steps < 0:
            n_steps = math.ceil(self._n_new / (self.defaults["transitions_per_step"] if n_steps is None else 1))
        self._follow_gamma()
        self._n_steps_owed = max(self._n_steps_owed - n_steps, 0)
        if self._n_critic_steps == 0:
            encoding = self.critic.encoding
            encoding.choose_states(
                self.replay_buffer.sample_obs(_STATES_PER_PROBE * encoding.n_probes, self.rng), self.rng
            )
            # Without a first scale, the untrained network's noise would drown small rewards.
            returns = self._sample((_SCALING_SAMPLE,), self.rng).returns
            self.critic.follow_scale(th.cat([returns, -returns]))
        return n_steps

    def _follow_gamma(self) -> None:
        if self._n_critic_steps and self.gamma != self._critic_gamma:
            decay = self.tau * (1 - self.gamma**self.n_steps) / self.target_update_interval
            # With little or no discount the old values never decay, and the critic trains for as long as it had.
            n_steps = _FORGETTING / max(decay, _FORGETTING / self._n_critic_steps)
            self._n_steps_owed = max(math.ceil(n_steps), _FEWEST_REFITTING_STEPS)
        self._critic_gamma = self.gamma

    # Set-up.

    def _check_arguments(self) -> None:
        super()._check_arguments()
        freq: Any = self.train_freq
        count, unit = freq if isinstance(freq, (tuple, list)) and len(freq) == 2 else (freq, "step")
        unit = unit.value if isinstance(unit, TrainFrequencyUnit) else unit
        check_choice("the unit of train_freq", unit, ("step", "episode"))
        check_count("train_freq", count)
        self.train_freq = count if unit == "step" else (count, unit)
        for name in "policy_delay", "n_steps", "target_update_interval":
            check_count(name, getattr(self, name))
        for name in "buffer_size", "resample_freq", "actor_batch_size":
            check_count(name, getattr(self, name), optional=True)
        check_count("learning_starts", self.learning_starts, 0)
        check_count("gradient_steps", self.gradient_steps, -1, optional=True)
        check_number("tau", self.tau, 0, 1, above=True)
        check_number("saturation_coef", self.saturation_coef)
        check_number("relabel_std", 0 if self.relabel_std is None else self.relabel_std)

    def _setup_algorithm(self) -> None:
        self.experience = self.replay_buffer = ThetaReplayBuffer(
            self.policy.network, self.buffer_size, self.resample_freq or _TYPICAL_EPISODE, self.defaults["buffer_size"]
        )
        defaults = self.defaults["critic_kwargs"]
        self._setup_critic(TransitionCritic, MlpTransitionCritic, defaults, self.encoding, self._action_size())
        self.critic_target = self.critic.target
        self._labels = (
            StoredLabels(self.critic.encoding, self.replay_buffer, self.batch_size)
            # A critic that does not read what was done can credit a transition only to the policy that ran.
            if self.relabel_std is None or not self._action_size()
            else FreshLabels(self.critic.encoding, self._perturber, self.relabel_std, self.batch_size)
        )

    def _check_memory(self) -> None:
        buffer = self.replay_buffer
        n_policies = buffer.capacity / self.resample_freq if self.resample_freq else len(buffer.policies)
        check_memory(
            f"A buffer of {buffer.capacity:,} transitions, with policies of {self.policy.network.size:,} parameters,",
            buffer.capacity * buffer.transition_bytes + n_policies * buffer.policy_bytes,
            "Lower `buffer_size` or raise `resample_freq`.",
        )

    # Collecting.

    def _begin_collecting(self, first_obs: np.ndarray) -> None:
        buffer = self.replay_buffer
        self._perturber.begin(first_obs, buffer.sample_obs(_FIRST_CALIBRATION, self.rng) if buffer.size() else None)

    def next_policy(self) -> tuple[ThetaBatch, float]:
        return self._perturber.draw(self._scheduled("delta_std"), mirrored=False)[0], self.resample_freq or math.inf

    def store(self, segment: Segment) -> None:
        self.replay_buffer.add(segment)
        self.policy.observe(segment.obs[:-1])
        if not self.resample_freq and segment.done and len(self.replay_buffer.policies) % _POLICIES_PER_CHECK == 0:
            self._check_memory()

    def _round_is_over(self) -> bool:
        if isinstance(self.train_freq, tuple):
            return self._n_new_episodes >= self.train_freq[0]
        return self._n_new >= self.train_freq * self.n_envs

    def record_step(self, obs: Any, dones: np.ndarray) -> bool:
        super().record_step(obs, dones)
        self._n_new, self._n_new_episodes = self._n_new + len(dones), self._n_new_episodes + dones.tolist().count(True)
        return self._round_is_over()

    def _collect(self, callback: BaseCallback) -> bool:
        if self._round_is_over():
            self._n_new = self._n_new_episodes = 0
        going_on = super()._collect(callback)
        if self._n_updates == 0 and self.replay_buffer.size():
            self._perturber.calibrate(self.replay_buffer.sample_obs(_CALIBRATION, self.rng))
        return going_on

    def update_is_due(self) -> bool:
        is_filled = self.replay_buffer.size() >= max(min(self.learning_starts, self.replay_buffer.capacity), 1)
        # With many environments, the budget can end before the first round does.
        is_last_chance = self._n_updates == 0 and self.num_timesteps >= self._total_timesteps
        return is_filled and (self._round_is_over() or is_last_chance)

    # The critic without an environment.

    def _require_critic(self) -> None:
        if not self._n_critic_steps or not self.replay_buffer.size():
            raise ValueError("The critic has not been trained: call `learn` or `learn_offline` first")
        self._follow_gamma()
        if self._n_steps_owed:
            self._update(partial(self.train, self._n_steps_owed, update_policy=False), progress_remaining=1.0)

    def _estimate(self, candidates: list[Candidates], obs: Any, action: Any) -> tuple[th.Tensor, None]:
        self._require_critic()
        if action is not None and (obs is None or not self.reads_actions):
            raise ValueError("`action` needs `obs`, and a critic Q(s, a, θ): PAVF's or StochasticPAVF's")
        obs, is_batch = (
            (self.replay_buffer.start_obs(_N_STARTS), False) if obs is None else self.policy.flatten_obs(obs)
        )
        values = offline.estimate(self.critic, candidates, obs, action, self._first_actions)
        return values if is_batch else values.mean(1), None

    def _ascend_critic(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        self._require_critic()
        learning_rate, n_steps = _ASCENT_RATE / (student.network.shapes[-1][0] + 1), n_steps or _ASCENT_STEPS
        for step in range(n_steps):
            update_learning_rate(student.optimizer, learning_rate * (1 - step / n_steps))
            self._step_actor(student, self._sample((self.batch_size,), rng), rng)

    def learn_offline(self, data: Any = None, n_steps: int | None = None) -> Self:
        """
        Add a saved replay buffer to the model's, and train on both. No environment step is taken.

        :param data: The path given to ``save_replay_buffer``, by PSVF or a PAVF with the same policy architecture.
        :param n_steps: Steps of the critic; by default, as many as collecting the data would have brought.
        """
        check_count("n_steps", n_steps, optional=True)
        buffer = self.replay_buffer
        if data is not None:
            offline.add_data(buffer, arrays := read_arrays(data))
            self.policy.observe(arrays["obs"])
        if not buffer.size():
            raise ValueError("There is no data to learn from")
        self._perturber.calibrate(buffer.sample_obs(_FIRST_CALIBRATION, self.rng))
        n_steps = n_steps or math.ceil(buffer.size() / self.defaults["transitions_per_step"])
        self._update(partial(self.train, n_steps), progress_remaining=1.0)
        return self

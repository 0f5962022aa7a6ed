"""What PSVF and the PAVFs share: their arguments, exploration, replay, and the choice of a critic."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import update_learning_rate

from sb3_pbvf.checks import check_choice, check_count, check_memory, check_number
from sb3_pbvf.common.collector import Segment
from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.parameter_based import ParameterBasedAlgorithm
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.actor import ActionNoise
from sb3_pbvf.policies.network import ThetaBatch
from sb3_pbvf.td import offline
from sb3_pbvf.td.buffer import ThetaReplayBuffer, Transitions
from sb3_pbvf.td.critic import MlpTransitionCritic, TransitionCritic
from sb3_pbvf.td.neural import NeuralUpdate
from sb3_pbvf.td.settings import DEFAULTS, RELABEL_STD
from sb3_pbvf.td.successor.critic import SuccessorCritic
from sb3_pbvf.td.successor.precision import rate_share
from sb3_pbvf.td.successor.unit import ActionUnit
from sb3_pbvf.td.successor.update import SuccessorUpdate
from sb3_pbvf.td.update import Update

# States on which the noise is calibrated: at a start, and after each update, where a running mean smooths it.
_FIRST_CALIBRATION, _CALIBRATION = 64, 32
# The most transitions that a first update makes up for.
_MOST_WAITING = 2000
# The range of offline training by default: a small log needs more passes, and a large one must end in minutes.
_OFFLINE_STEPS = 1000, 20_000
# Of a perturbation under the successor critic, as a share of the largest.
_MEAN_SIZE = 1 / 3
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
    :param relabel_std: Train a neural critic on fresh policies this far from the current one; None trains it on the
        policies that ran.
    :param buffer_size: Transitions kept. By default a million, or as many as fit in 2 GB.
    :param learning_starts: Transitions that the buffer must hold before training.
    :param batch_size: Transitions per step of the critic.
    :param actor_batch_size: States per step of the policy. The successor critic adds so many to the batch's next
        states, by default an eighth of ``batch_size``. A neural critic takes so many in all, by default ``batch_size``.
    :param train_freq: Vector steps between updates, or SB3's ``(n, "step")`` or ``(n, "episode")``.
    :param gradient_steps: Of the critic, per update; -1 for one per transition collected. By default they keep pace
        with the transitions, whatever the number of environments.
    :param policy_delay: Steps of the critic per step of the policy.
    :param n_steps: Rewards summed in a target before it bootstraps.
    :param tau: How far the target network moves to the critic.
    :param target_update_interval: Steps of the critic between those moves.
    :param saturation_coef: Penalty on the policy's squared outputs, which keeps their gradients alive.
    :param critic_type: ``"successor"``, which probes a policy in the states that a learned model predicts, or
        ``"neural"``, the paper's MLP. By default the first, unless an argument is set that only the second uses:
        ``critic_class``, ``encoding``, ``relabel_std``, ``local_behaviour`` or one of its keys in ``critic_kwargs``.
    :param critic_class: A subclass of ``TransitionCritic``, in place of the paper's MLP.
    """

    defaults = DEFAULTS
    remedy_for_no_update = "Train for longer, or lower `learning_starts` or `train_freq`."
    saved_parts = ("critic", "critic_target", "critic_optimizer")
    rebuilt_parts = ("_perturber", "_updater")
    #: Whether the critic is a Q.
    reads_actions: ClassVar[bool] = True
    theta_gradient = reparameterize = True
    action_std = 0.0
    critic: TransitionCritic | SuccessorCritic
    _updater: Update

    def __init__(
        self, *args: Any, resample_freq: int | None, relabel_std: float | None, learning_starts: int,
        actor_batch_size: int | None, train_freq: int | tuple[int, str], policy_delay: int, n_steps: int, tau: float,
        target_update_interval: int, saturation_coef: float, critic_type: str | None, **kwargs: Any,
    ) -> None:  # fmt: skip
        self.resample_freq, self.relabel_std, self.learning_starts = resample_freq, relabel_std, learning_starts
        self.actor_batch_size, self.train_freq, self.policy_delay = actor_batch_size, train_freq, policy_delay
        self.n_steps, self.tau, self.target_update_interval = n_steps, tau, target_update_interval
        self.saturation_coef, self.critic_type = saturation_coef, critic_type
        self._n_new = self._n_new_episodes = 0  # Transitions and episodes since the last update.
        self._n_critic_steps = 0
        self._n_steps_owed = 0  # Of the critic, before it holds the values of a changed `gamma`.
        super().__init__(*args, **kwargs)

    # What a subclass supplies for a neural critic. "Actions" are whatever that reads beside the state and theta.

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
        n_steps = self.gradient_steps if gradient_steps is None else gradient_steps
        if n_steps is None:
            pace = self.defaults["transitions_per_step"]
            if self._unit and not self._n_critic_steps and self.learning_starts:
                # The critic catches up with the data that it waited for, before the policy listens to it.
                n_waiting = math.ceil(min(self.learning_starts, _MOST_WAITING) / pace)
                self._train(partial(self._updater.train, n_waiting, False), n_waiting)
            n_steps = math.ceil(self._n_new / pace)
        n_steps = self._n_new if n_steps < 0 else n_steps
        self._train(partial(self._updater.train, n_steps, update_policy), n_steps)

    def _train(self, train: Callable[[], dict[str, float]], n_steps: int) -> None:
        self._follow_gamma()
        self._n_steps_owed = max(self._n_steps_owed - n_steps, 0)
        self._record(train())
        self._calibrate(_CALIBRATION)

    def _set_learning_rates(self, progress_remaining: float | None = None) -> None:
        super()._set_learning_rates(progress_remaining)
        if isinstance(self.critic, SuccessorCritic) and self.critic.is_precise:
            assert self.critic_optimizer is not None
            for group in *self.policy.optimizer.param_groups, *self.critic_optimizer.param_groups:
                group["lr"] *= rate_share(self._n_critic_steps)

    def actor_gradient(self, policy: ThetaPolicy, batch: Transitions, rng: np.random.Generator) -> th.Tensor:
        """What a policy ascends on the batch's states: the algorithm's gradient, and a pull away from saturation."""
        return self._updater.actor_gradient(policy, batch, rng)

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
        check_number("action_std", self.action_std)
        neural = [name for name, is_given in self._neural_arguments().items() if is_given]
        self.critic_type = self.critic_type or ("neural" if neural else "successor")
        check_choice("critic_type", self.critic_type, ("successor", "neural"))
        if neural and self.critic_type == "successor":
            raise ValueError(f'The successor critic has no use for this `{neural[0]}`: it needs critic_type="neural"')

    def _neural_arguments(self) -> dict[str, bool]:
        """Whether each argument asks for something that only a neural critic has."""
        keys = self.critic_kwargs.keys() if isinstance(self.critic_kwargs, dict) else set()
        return {
            "critic_class": self.critic_class is not None,
            "encoding": self.encoding != "probing",
            "relabel_std": self.relabel_std != RELABEL_STD,
            "critic_kwargs": bool(keys & (DEFAULTS["critic_kwargs"].keys() - DEFAULTS["successor_kwargs"].keys())),
        }

    def _setup_algorithm(self) -> None:
        self.experience = self.replay_buffer = ThetaReplayBuffer(
            self.policy.network, self.buffer_size, self.resample_freq or _TYPICAL_EPISODE, self.defaults["buffer_size"]
        )
        self.policy.network.require_gradient(type(self).__name__)
        if self.critic_type == "neural":
            defaults = self.defaults["critic_kwargs"]
            self._setup_critic(TransitionCritic, MlpTransitionCritic, defaults, self.encoding, self._action_size())
            assert isinstance(self.critic, TransitionCritic)
            self.critic_target, self._updater = self.critic.target, NeuralUpdate(self, self.critic, self._perturber)
            return
        kwargs = self._critic_kwargs(self.defaults["successor_kwargs"], self.critic_kwargs, object)
        self._perturber = Perturber(self.policy, self.scale_noise, self.rng)
        self.critic = critic = SuccessorCritic(self.policy, self.reads_actions, **kwargs).to(self.device)
        self.critic_optimizer, self._updater = critic.optimizer, SuccessorUpdate(self, critic)

    def _check_memory(self) -> None:
        buffer = self.replay_buffer
        n_policies = buffer.capacity / self.resample_freq if self.resample_freq else len(buffer.policies)
        check_memory(
            f"A buffer of {buffer.capacity:,} transitions, with policies of {self.policy.network.size:,} parameters,",
            buffer.capacity * buffer.transition_bytes + n_policies * buffer.policy_bytes,
            "Lower `buffer_size` or raise `resample_freq`.",
        )

    # Collecting.

    @property
    def _unit(self) -> ActionUnit | None:
        return self.critic.unit if isinstance(self.critic, SuccessorCritic) else None

    @property
    def _unit_size(self) -> float:
        return float(self._unit.size) if self._unit else 1.0

    @property
    def exploration(self) -> ActionNoise:
        limit = self.critic.action_limit if isinstance(self.critic, SuccessorCritic) else None
        return ActionNoise(self.action_std * self._unit_size, limit)

    def _calibrate(self, n_states: int) -> None:
        self._perturber.reshape(1.0, self._unit_size)
        self._perturber.calibrate(self.replay_buffer.sample_obs(n_states, self.rng))

    def _begin_collecting(self, first_obs: np.ndarray) -> None:
        buffer, unit = self.replay_buffer, self._unit
        n_waited = max(self.learning_starts / self.n_envs, self.train_freq if isinstance(self.train_freq, int) else 0)
        # The rise must be over before training, and a user's own noise in parameter space is used as it is.
        if unit and unit.is_rising and (unit.total_steps(self.n_envs) > n_waited or not self.scale_noise):
            unit.settle(1.0)
        typical_obs = buffer.sample_obs(_FIRST_CALIBRATION, self.rng) if buffer.size() else None
        self._perturber.begin(first_obs, typical_obs, self._unit_size)

    def next_policy(self) -> tuple[ThetaBatch, float]:
        size, unit = self._scheduled("delta_std") * self._unit_size, self._unit
        if unit and isinstance(self.action_space, spaces.Box):
            # Most perturbations are small, as precise control needs, and a few are large, to find new behaviour.
            size *= _MEAN_SIZE if unit.is_rising else self.rng.random() ** 2
        policy = self._perturber.draw(size, mirrored=False)[0]
        if unit and unit.is_rising:
            self._narrow(policy.theta)
            return policy, unit.rung_steps(self.n_envs)
        return policy, self.resample_freq or math.inf

    def _narrow(self, theta: Any) -> None:
        """Bring a fresh stochastic policy's own noise to the size of useful actions."""
        if self.policy.has_fresh_noise and "log_std_init" not in self.policy_kwargs:
            self.policy.network.log_stds(theta)[...] += math.log(self._unit_size)

    def store(self, segment: Segment) -> None:
        self.replay_buffer.add(segment)
        self.policy.observe(segment.obs[:-1])
        if (unit := self._unit) and unit.is_rising:
            unit.rise(segment.rewards, self.n_envs)
            self._calibrate(_CALIBRATION)
            if not unit.is_rising:
                self._narrow(self.policy.theta.data)
        if not self.resample_freq and segment.done and len(self.replay_buffer.policies) % _POLICIES_PER_CHECK == 0:
            self._check_memory()

    def _notice_weights(self) -> None:
        super()._notice_weights()
        if isinstance(self.critic, SuccessorCritic):
            self.critic.lead.zero_()

    def _round_is_over(self) -> bool:
        if isinstance(self.train_freq, tuple):
            return self._n_new_episodes >= self.train_freq[0]
        return self._n_new >= self.train_freq * self.n_envs

    def record_step(self, obs: Any, dones: np.ndarray) -> bool:
        super().record_step(obs, dones)
        self._n_new += len(dones)
        self._n_new_episodes += int(np.count_nonzero(dones))
        return self._round_is_over()

    def _collect(self, callback: BaseCallback) -> bool:
        if self._round_is_over():
            self._n_new = self._n_new_episodes = 0
        going_on = super()._collect(callback)
        if self._n_updates == 0 and self.replay_buffer.size():
            self._calibrate(_CALIBRATION)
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

    def _estimate(
        self, candidates: list[Candidates], obs: Any, action: Any, with_std: bool
    ) -> tuple[th.Tensor, th.Tensor | None]:
        self._require_critic()
        if action is not None and (obs is None or not self.reads_actions):
            raise ValueError("`action` needs `obs`, and a critic Q(s, a, θ): PAVF's or StochasticPAVF's")
        obs, is_batch = (
            (self.replay_buffer.start_obs(_N_STARTS), False) if obs is None else self.policy.flatten_obs(obs)
        )
        self.policy.layout.check(obs)
        dist, to_tensor = self.policy.action_dist, partial(th.as_tensor, device=self.device)
        if action is not None:
            if np.size(action) != len(obs) * dist.action_size:
                raise ValueError(f"`action` must hold one action for each of the {len(obs)} observations")
            action = dist.features(to_tensor(dist.from_env(np.asarray(action))))
        return self._updater.estimate(candidates, to_tensor(obs), action, is_batch, with_std)

    def _ascend_critic(self, student: ThetaPolicy, n_steps: int | None, rng: np.random.Generator) -> None:
        self._require_critic()
        learning_rate, n_steps = _ASCENT_RATE / (student.network.shapes[-1][0] + 1), n_steps or _ASCENT_STEPS
        for step in range(n_steps):
            update_learning_rate(student.optimizer, learning_rate * (1 - step / n_steps))
            batch = self._updater.sample((self.batch_size,), rng)
            self._updater.step_actor(student, self.actor_gradient(student, batch, rng))

    def learn_offline(self, data: Any = None, n_steps: int | None = None) -> Self:
        """
        Add recorded transitions to the model's, and train on both. No environment step is taken.

        :param data: An SB3 ``ReplayBuffer``, a Minari dataset, or a dict of arrays; or the file of such a buffer or
            dict, or of ``save_replay_buffer`` by PSVF or a PAVF with the same policy architecture.
        :param n_steps: Steps of the critic; by default, as many as collecting the data would have brought, within
            1,000 to 20,000.
        """
        check_count("n_steps", n_steps, optional=True)
        buffer = self.replay_buffer
        if data is not None:
            wrapper = self.get_vec_normalize_env()
            self.policy.observe(offline.add_data(buffer, data, self.policy, wrapper, self.critic_type == "neural"))
        if not buffer.size():
            raise ValueError("There is no data to learn from")
        self._calibrate(_FIRST_CALIBRATION)
        n_steps = n_steps or int(np.clip(buffer.size() / self.defaults["transitions_per_step"], *_OFFLINE_STEPS))
        train = partial(self._updater.train_offline, n_steps)
        self._update(partial(self._train, train, n_steps), progress_remaining=1.0)
        return self

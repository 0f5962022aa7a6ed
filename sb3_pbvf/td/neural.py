"""The update of a critic that is shown an encoding of theta: the paper's MLP, or a user's own."""

import math
from functools import partial

import numpy as np
import torch as th

from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.critic import TransitionCritic
from sb3_pbvf.td.equations import td_target
from sb3_pbvf.td.relabelling import FreshLabels, StoredLabels
from sb3_pbvf.td.update import Update

# Batches whose targets are made in one pass. More would take memory and save no further time.
_MOST_BATCHES = 32
# Sampled states per probing state, so that the probes are seldom picked twice.
_STATES_PER_PROBE = 4
# Transitions that set the critic's first scale: enough to meet rewards that come once in a few hundred steps.
_SCALING_SAMPLE = 1024


class NeuralUpdate(Update):
    """The algorithm supplies ``_actions_taken``, ``_actions_chosen``, ``_first_actions`` and ``_objective``."""

    def __init__(self, model: object, critic: TransitionCritic, perturber: Perturber) -> None:
        super().__init__(model)
        self.critic, std, batch_size = critic, self.model.relabel_std, self.model.batch_size
        self.labels = (
            StoredLabels(critic.encoding, self.model.replay_buffer, batch_size)
            # A critic that does not read what was done can credit a transition only to the policy that ran.
            if std is None or not critic.action_size
            else FreshLabels(critic.encoding, perturber, std, batch_size)
        )

    def train(self, n_steps: int, update_policy: bool) -> dict[str, float]:
        model, critic, rng, logs = self.model, self.critic, self.model.rng, {}
        if model._n_critic_steps == 0:
            self._prepare()
        while n_steps > 0:
            # The target network stands still for a while, so these steps' batches and targets are made together.
            until_update = model.target_update_interval - model._n_critic_steps % model.target_update_interval
            n_batches, n_groups = min(n_steps, until_update, _MOST_BATCHES), self.labels.n_groups
            batches = self.sample((n_batches, n_groups, math.ceil(model.batch_size / n_groups)), rng)
            thetas, next_outputs = self.labels(batches)  # θ̃, and π_θ̃(s′)
            next_values = critic.target_values(batches.next_obs, model._actions_chosen(next_outputs), thetas)
            targets = td_target(batches.returns, batches.discounts, next_values)
            for k in critic.regress(batches, model._actions_taken(batches), thetas, targets):  # Q(s, a, θ̃) → y
                model._n_critic_steps += 1
                if update_policy and model._n_critic_steps % model.policy_delay == 0:
                    n_states = min(model.actor_batch_size or 0, model.replay_buffer.size())
                    batch = self.sample((n_states,), rng) if n_states else batches.flat_batch(k)
                    self.step_actor(model.policy, self.actor_gradient(model.policy, batch, rng))  # θ ← θ + α ∇θ J
            if n_batches == until_update:
                critic.update_target(model.tau)
            n_steps -= n_batches
            logs = {"critic_loss": critic.last_loss, "target_value": float(targets.mean())}
        return logs

    def _prepare(self) -> None:
        """Ready a critic that has never trained."""
        encoding, rng = self.critic.encoding, self.model.rng
        encoding.choose_states(self.model.replay_buffer.sample_obs(_STATES_PER_PROBE * encoding.n_probes, rng), rng)
        # Without a first scale, the untrained network's noise would drown small rewards.
        returns = self.sample((_SCALING_SAMPLE,), rng).returns
        self.critic.follow_scale(th.cat([returns, -returns]))

    def actor_gradient(self, policy: ThetaPolicy, batch: Transitions, rng: np.random.Generator) -> th.Tensor:
        encoding, outputs = self.critic.encoding.with_outputs(policy, batch.obs)
        critic = partial(self.critic, self.critic.standardise_obs(batch.obs)[None])
        objective = self.model._objective(critic, outputs, encoding, batch, rng)
        return th.autograd.grad(objective - self.penalty(policy, outputs), policy.theta)[0]

    @th.no_grad()
    def estimate(
        self, candidates: list[Candidates], obs: th.Tensor, actions: th.Tensor | None, is_batch: bool, with_std: bool
    ) -> tuple[th.Tensor, None]:
        critic, inputs, values = self.critic, self.critic.standardise_obs(obs), []
        for policies in candidates:
            for encoding, behaviour in zip(critic.encoding(policies), policies.behaviour(obs), strict=True):
                first = self.model._first_actions(behaviour) if actions is None else actions[None]
                each = critic(inputs.repeat(len(first), 1)[None], first.flatten(0, 1)[None], encoding[None])
                values.append(critic.scale.to_values(each.view(len(first), -1).mean(0)))
        return th.stack(values) if is_batch else th.stack(values).mean(1), None

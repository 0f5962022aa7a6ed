"""The update of the successor critic. One unroll gives both the tail's target and the policy's gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.equations import td_target
from sb3_pbvf.td.successor.critic import SuccessorCritic, Unroll
from sb3_pbvf.td.successor.estimates import Estimator
from sb3_pbvf.td.successor.precision import evened_out, pulled_in
from sb3_pbvf.td.successor.support import Support
from sb3_pbvf.td.update import Update

# Batches that are drawn and scaled together: those of one update, with the defaults.
_MOST_BATCHES = 16
# How fast the scales follow the data, per such draw: the model's outcomes, which hardly drift, and the values.
_OUTCOME_RATE, _VALUE_RATE = 0.02, 0.1
# The first scale of the values, in rewards.
_FIRST_SPREAD = 3
# Unrolls start from next states. One first state is added per so many, or no episode's start would train the policy.
_NEXT_PER_FIRST = 8
# The model's policy is an average over about twenty steps of the ascent.
_AVERAGING = 0.05
# A gradient through several steps can explode, so it is cut at this multiple of a running mean with this rate.
_LONGEST_GRADIENT, _NORM_RATE = 2.0, 0.02
# The transitions that show how the present noise fares: two perturbations' worth, with the defaults.
_N_NEWEST = 100
# Steps of the critic, at the default pace, before it moves a user's weights. An untrained one would spoil them.
_PATIENCE = 500


class Batch(NamedTuple):
    """Transitions as the networks read them. The targets' fields may span several steps, and the model's span one."""

    states: th.Tensor
    #: The states joined with the actions that were taken.
    inputs: th.Tensor
    actions: th.Tensor
    returns: th.Tensor
    discounts: th.Tensor
    #: Where the targets bootstrap. After a termination, the state itself stands in.
    roots: th.Tensor
    rewards: th.Tensor
    going_on: th.Tensor
    next_states: th.Tensor
    #: Standardised, for the model and for the tail.
    outcomes: th.Tensor
    forecasts: th.Tensor


class SuccessorUpdate(Update):
    def __init__(self, model: Any, critic: SuccessorCritic) -> None:
        super().__init__(model)
        self.critic, self.estimator = critic, Estimator(critic, model.replay_buffer)

    def train(self, n_steps: int, update_policy: bool, support: Support | None = None) -> dict[str, float]:
        model, critic, logs = self.model, self.critic, {}
        theta, learns = model.policy.theta.data, update_policy and model.policy.optimizer.param_groups[0]["lr"] > 0
        if critic.unit.is_rising:
            critic.unit.settle_on(model.policy.action_dist.features(self.sample((1024,), model.rng).actions))
        average = theta.clone()
        theta += critic.lead * learns
        for done in range(0, n_steps, _MOST_BATCHES):
            n_unseen = 0 if done or support else min(model._n_new, model.batch_size, model.replay_buffer.size())
            logs = self._train_on(self._draw(min(n_steps - done, _MOST_BATCHES), n_unseen), learns, average, support)
        if learns:
            critic.lead.copy_(theta - average)
            theta.copy_(average)
        return logs

    def train_offline(self, n_steps: int) -> dict[str, float]:
        support = Support(self.model.policy, lambda: self.sample((self.model.batch_size,), self.model.rng), n_steps)
        return self.train(n_steps, True, support) | {"imitation_weight": support.weight}

    def _train_on(
        self, batches: list[Batch], learns: bool, average: th.Tensor, support: Support | None
    ) -> dict[str, float]:
        model, critic, policy = self.model, self.critic, self.model.policy
        how = self._unroll(model.rng)
        weights, slow_weights = tuple(critic.online.parameters()), tuple(critic.slow.parameters())
        is_patient = bool(policy.normalizer.anchored) and support is None and model.gradient_steps is None
        first_step, evens_out = _PATIENCE * is_patient, critic.is_precise and how.is_pathwise
        n_first = model.actor_batch_size or -(-model.batch_size // _NEXT_PER_FIRST)
        for batch in batches:
            model._n_critic_steps += 1
            acts = learns and model._n_critic_steps % model.policy_delay == 0 and model._n_critic_steps > first_step
            states = th.cat([batch.roots, batch.states[:n_first]])
            with th.set_grad_enabled(acts):
                values, outputs = self._values(policy, states, how, evens_out)  # V(s′, θ)
            if acts:
                objective = self._objective(policy, values, outputs)
                if support is not None:
                    objective = objective - support.penalty(batch.states, batch.actions)
                self.step_actor(policy, self._bounded(th.autograd.grad(objective, policy.theta)[0]))  # θ ← θ + α ∇θ J
                average.lerp_(policy.theta.data, min(_AVERAGING * model.policy_delay, 1))
            targets = td_target(batch.returns, batch.discounts, values[: len(batch.roots)])
            loss = self._descend(batch, targets, states, values.detach())  # Q(s, a) → y, and the model's fit
            if model._n_critic_steps % model.target_update_interval == 0:
                with th.no_grad():
                    th._foreach_lerp_(slow_weights, weights, model.tau)
        buffer = model.replay_buffer
        newest = buffer.arrays["rewards"][buffer.newest(min(_N_NEWEST, buffer.size()))]
        critic.unit.follow(policy.action_dist.mode(outputs.detach()), newest, to_numpy(batch.rewards))
        return {
            "critic_loss": float(loss),
            "target_value": float(targets.mean()),
            "trust": how.trust,
            "action_unit": how.unit,
        }

    # The critic's step.

    @th.no_grad()
    def _draw(self, n_batches: int, n_unseen: int) -> list[Batch]:
        """
        Sample batches, and bring the scales and the trust up to date with them.

        :param n_unseen: The first batch begins with so many of the newest transitions, which neither the model nor the
            tail has fitted. So they are the fair test.
        """
        model, critic = self.model, self.critic
        places = model.replay_buffer.pick(n_batches * model.batch_size, model.rng)
        places[:n_unseen] = model.replay_buffer.newest(n_unseen)
        one = self.gather(places, 1, 1.0)
        # A perturbation's later costs may be ruinous, and are not the policy's. A trusted model stands in for them.
        n_steps = model.n_steps - round((model.n_steps - 1) * critic.trust * critic.is_precise)
        far = self.gather(places, n_steps, model.gamma) if n_steps > 1 else one
        states, next_states = critic.states(one.obs), critic.states(one.next_obs)
        roots = (next_states if far is one else critic.states(far.next_obs)).where(far.discounts[:, None] > 0, states)
        outcomes = one.changes[:, :0]
        if critic.online.dynamics is not None and critic.slow.dynamics is not None:
            outcomes = critic.online.dynamics.outcomes(one)
            typical = self._for_scale(outcomes)
            for dynamics in critic.online.dynamics, critic.slow.dynamics:
                dynamics.rescale(typical, _OUTCOME_RATE)
                dynamics.cover(th.cat([one.obs, one.next_obs]))
            outcomes = critic.online.dynamics.scale.standardise(outcomes)
        actions = model.policy.action_dist.features(one.actions)
        inputs = critic.inputs(states, actions, float(critic.unit.size))
        drawn = Batch(
            states, inputs, actions, far.returns,
            far.discounts * (model.gamma if far is one else 1), roots, one.returns, one.discounts.float(), next_states,
            outcomes, one.standardised_changes(),
        )  # fmt: skip
        self._calibrate(drawn, Batch(*(field[: n_unseen or model.batch_size] for field in drawn)))
        return list(map(Batch._make, zip(*(field.split(model.batch_size) for field in drawn), strict=True)))

    def _calibrate(self, drawn: Batch, batch: Batch) -> None:
        critic, policy, gamma = self.critic, self.model.policy, self.model.gamma
        tails, how = critic.online.tails + critic.slow.tails, self._unroll(self.model.rng)
        if not critic.slow.q.scale.n_rescalings:
            for tail in tails:
                tail.rescale(_FIRST_SPREAD * self._for_scale(th.cat([drawn.returns, -drawn.returns])), 1.0)
        starts = [batch.next_states]
        if how.step and critic.slow.dynamics:
            heads, predicted = how.step(batch.states.expand(2, -1, -1), batch.inputs.expand(2, -1, -1))
            rewards, going_on = critic.slow.dynamics.rewards(heads)
            starts += predicted.unbind()
        values = self._values(policy, th.cat(starts), how._replace(step=None))[0].view(len(starts), -1)
        if len(starts) > 1:
            real = td_target(batch.rewards, gamma * batch.going_on, values[0])
            predicted = td_target(rewards, gamma * going_on, values[1:])
            critic.measure_trust(real, predicted, critic.slow.q.values(batch.inputs))
        # With the rewards of all the batches, so that the first of its size never meets a scale made without it.
        targets = td_target(
            drawn.returns, drawn.discounts, values[0, th.arange(len(drawn.returns)) % len(batch.returns)]
        )
        for tail in tails:
            tail.rescale(self._for_scale(targets), _VALUE_RATE)

    def _for_scale(self, targets: th.Tensor) -> th.Tensor:
        return pulled_in(targets) if self.critic.is_precise else targets

    def _descend(self, batch: Batch, targets: th.Tensor, states: th.Tensor, values: th.Tensor) -> th.Tensor:
        """One step of all the critic's networks. Gives the squared temporal-difference error."""
        networks, is_precise = self.critic.online, self.critic.is_precise
        loss, error = networks.q.loss(batch.inputs, targets, batch.forecasts, is_precise)
        if networks.dynamics is not None:
            examples = batch.inputs, batch.outcomes, batch.going_on, batch.next_states
            loss = loss + networks.dynamics.loss(*examples, is_precise)
        if networks.v is not None:
            loss = loss + networks.v.loss(states, values, batch.forecasts, is_precise)[0]
        self.critic.descend(loss)
        return error

    # The policy's step.

    def _unroll(self, rng: np.random.Generator) -> Unroll:
        model, critic, dynamics = self.model, self.critic, self.critic.slow.dynamics
        dist, step = model.policy.action_dist, dynamics and dynamics.stepper(model.policy.normalizer, rng)
        is_sampled = dist.stochastic and not (dist.is_reparameterizable and model.reparameterize)
        is_pathwise = not (critic.slow.q.is_discrete or is_sampled)
        return Unroll(
            model.gamma,
            rng,
            step,
            is_pathwise,
            critic.trust,
            float(critic.unit.size),
            critic.smoothing,
            critic.action_limit,
        )

    def _values(
        self, policy: ThetaPolicy, states: th.Tensor, how: Unroll, evens_out: bool = False
    ) -> tuple[th.Tensor, th.Tensor]:
        """
        V(s, θ) of a policy in standardised states, and its outputs there.

        :param evens_out: Cut the gradient in the states where it is unusually long.
        """
        run: Callable = policy.network.runner(policy.theta)
        later = run if self.model.theta_gradient else policy.network.runner(policy.theta.detach())
        outputs, passed = run(states), evened_out if evens_out else lambda own: own
        return self.critic.values(states, passed(outputs), lambda own: passed(later(own)), how), outputs

    def _objective(self, policy: ThetaPolicy, values: th.Tensor, outputs: th.Tensor) -> th.Tensor:
        critic = self.critic
        penalty = self.penalty(policy, outputs / (critic.action_limit or 1))
        if critic.slow.q.is_discrete and critic.slow.dynamics is not None:
            # Each predicted state adds a gradient on the logits. Saturated ones would end exploration.
            penalty = penalty * (1 + critic.horizon)
        return values.mean() / float(critic.slow.q.scale.spread) - penalty

    def actor_gradient(self, policy: ThetaPolicy, batch: Transitions, rng: np.random.Generator) -> th.Tensor:
        objective = self._objective(policy, *self._values(policy, self.critic.states(batch.obs), self._unroll(rng)))
        return th.autograd.grad(objective, policy.theta)[0]

    def _bounded(self, gradient: th.Tensor) -> th.Tensor:
        norm = float(gradient.norm())
        usual = float(self.critic.gradient_norm) or norm
        kept = min(norm, _LONGEST_GRADIENT * usual)
        self.critic.gradient_norm.fill_(usual + _NORM_RATE * (kept - usual))
        return gradient if kept == norm else gradient * (kept / norm)

    def step_actor(self, policy: ThetaPolicy, gradient: th.Tensor) -> None:
        policy.theta.grad = -gradient
        policy.step(float(self.critic.unit.size))

    def estimate(
        self, candidates: list[Candidates], obs: th.Tensor, actions: th.Tensor | None, is_batch: bool, with_std: bool
    ) -> tuple[th.Tensor, th.Tensor | None]:
        version = self.model._n_critic_steps if with_std else None
        return self.estimator.estimate(candidates, obs, actions, is_batch, self.model.gamma, version)

"""The successor critic's values of any policies, from long unrolls, and how far they can be trusted."""

import copy
import math
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.td.buffer import ThetaReplayBuffer
from sb3_pbvf.td.successor.critic import SuccessorCritic
from sb3_pbvf.td.successor.dynamics import Dynamics
from sb3_pbvf.td.successor.layers import make_optimizer

# The tail knows only the model's own policy, so an unroll goes on until this share of the discounted steps is left.
_TAIL_SHARE, _LONGEST = 0.03, 1000
# Predicted steps per policy. A short horizon spends them on more draws. A given state gets at least so many.
_STEPS_PER_POLICY, _FEWEST_DRAWS = 24_000, 8
# Paths that are predicted at once, which keeps the activations in the processor's cache.
_PATHS = 2048
# Transitions whose errors stand for the noise.
_N_RESIDUALS = 1024
# The other models whose disagreement is the uncertainty: their number, and their steps, batch size and first rate.
_N_MEMBERS, _MEMBER_STEPS, _MEMBER_BATCH, _MEMBER_RATE = 4, 400, 256, 3e-3
# Each starts with noise of this share of the weights' own spread, so that it agrees only where the data makes it.
_MEMBER_NOISE = 0.3
# Models of one architecture share some of their errors, which are about this many times their disagreement.
_DOUBT = 2.5


class SharedNoise:
    """A generator whose draws are the same for every policy, along the first axis, so that luck does not rank them."""

    def __init__(self) -> None:
        # Its own seed: a question gets the same answer each time, and does not change how training goes on.
        self.rng = np.random.default_rng(0)

    def standard_normal(self, size: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
        return self.rng.standard_normal((1, *size[1:]), dtype)

    def integers(self, high: int, size: tuple[int, ...]) -> np.ndarray:
        return self.rng.integers(high, size=(1, *size[1:]))

    def gumbel(self, size: tuple[int, ...]) -> np.ndarray:
        return self.rng.gumbel(size=(1, *size[1:]))


class Estimator:
    def __init__(self, critic: SuccessorCritic, buffer: ThetaReplayBuffer) -> None:
        self.critic, self.buffer = critic, buffer
        #: The ensemble, and the state of training that it was fitted at.
        self.members: list[Dynamics] = []
        self.version: Any = None

    @th.no_grad()
    def estimate(
        self, candidates: list[Candidates], obs: th.Tensor, actions: th.Tensor | None, is_batch: bool, gamma: float,
        version: int | None,
    ) -> tuple[th.Tensor, th.Tensor | None]:  # fmt: skip
        """:param version: Changes whenever the critic has trained. None asks for no uncertainty."""
        dynamics, n_states = self.critic.slow.dynamics, len(obs)
        horizon = min(math.ceil(math.log(_TAIL_SHARE) / math.log(np.clip(gamma, 1e-9, 1 - 1e-9))), _LONGEST)
        n_draws = max(_STEPS_PER_POLICY // (n_states * max(horizon, _FEWEST_DRAWS)), _FEWEST_DRAWS * is_batch, 1)
        if dynamics is None:
            horizon, n_draws = 0, _FEWEST_DRAWS if self.critic.policy.action_dist.stochastic else 1
        n_together = max(_PATHS // n_draws, 1)

        def values_under(model: Dynamics | None) -> th.Tensor:
            rows, residuals = [], model and self._residuals(model)
            for policies in (own for group in candidates for own in group.chunks(max(n_together // n_states, 1))):
                row = []
                for part in th.arange(n_states).split(n_together):
                    first = None if actions is None else actions[part].repeat(n_draws, 1)
                    each = self._unroll(model, residuals, policies, obs[part].repeat(n_draws, 1), first, gamma, horizon)
                    row.append(each.unflatten(1, (n_draws, -1)).mean(1))
                rows.append(th.cat(row, 1))
            return th.cat(rows)

        def joined(each: th.Tensor) -> th.Tensor:
            return each if is_batch else each.mean(1)

        each, spread = values_under(dynamics), self.critic.slow.q.scale.spread
        values = joined(each)
        if version is None:
            return values, None
        if dynamics is None:
            # The tail cannot tell what another policy does later, so any value that it has seen is possible.
            return values, th.full_like(values, float(spread))
        gaps = th.stack([joined(values_under(member) - each) for member in self._members(dynamics, version)])
        # The start states are only a sample, and what follows the unroll is the tail's guess.
        of_starts = 0 if is_batch else each.var(1, correction=0) / n_states
        return values, (_DOUBT**2 * gaps.square().mean(0) + of_starts + (gamma**horizon * spread).square()).sqrt()

    def _unroll(
        self, dynamics: Dynamics | None, residuals: Any, policies: Candidates, obs: th.Tensor, first: th.Tensor | None,
        gamma: float, horizon: int,
    ) -> th.Tensor:  # fmt: skip
        """Discounted returns (policies, paths) of paths that start from these flat observations."""
        critic, normalizer, noise = self.critic, self.critic.policy.normalizer, SharedNoise()
        unit, obs = float(critic.unit.size), obs.expand(len(policies), -1, -1)
        states = critic.states(obs)
        actions = policies.act(obs, noise) if first is None else first.expand(len(obs), -1, -1)
        inputs = critic.inputs(states, actions, unit)
        total = th.zeros(obs.shape[:2], dtype=th.float64, device=obs.device)
        weights = th.ones_like(total)
        if dynamics is not None:
            step = dynamics.stepper(normalizer, noise, residuals)
            for _ in range(horizon):
                heads, states = step(states, inputs)
                rewards, going_on = dynamics.rewards(heads)
                total, weights = total + weights * rewards, weights * gamma * going_on
                inputs = critic.inputs(states, policies.act(states / normalizer.scale + normalizer.mean, noise), unit)
        return total + weights * critic.slow.tails[-1].values(inputs)

    def _examples(self, dynamics: Dynamics, places: np.ndarray) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
        """These transitions, as the model's loss reads them."""
        critic, policy = self.critic, self.critic.policy
        batch = self.buffer.transitions(places, 1, 1.0).to(policy.device)
        actions = policy.action_dist.features(batch.actions)
        inputs = critic.inputs(critic.states(batch.obs), actions, float(critic.unit.size))
        outcomes = dynamics.scale.standardise(dynamics.outcomes(batch))
        return inputs, outcomes, batch.discounts.float(), critic.states(batch.next_obs)

    def _residuals(self, dynamics: Dynamics) -> th.Tensor | None:
        size = self.buffer.size()
        # Counted from the oldest, so that a buffer gives the same ones after a save and load.
        places = self.buffer.newest(size)[np.linspace(0, size - 1, min(size, _N_RESIDUALS)).astype(int)]
        inputs, outcomes, going_on, _ = self._examples(dynamics, places)
        return dynamics.residuals(inputs[going_on > 0], outcomes[going_on > 0]) if going_on.any() else None

    def _members(self, dynamics: Dynamics, version: int) -> list[Dynamics]:
        if self.version != (current := (version, self.buffer.n_added)):
            rng = np.random.default_rng(0)
            self.members, self.version = [self._fit_member(dynamics, rng) for _ in range(_N_MEMBERS)], current
        return self.members

    @th.enable_grad()
    def _fit_member(self, dynamics: Dynamics, rng: np.random.Generator) -> Dynamics:
        """A shaken copy of the model, trained again on a bootstrap sample of the data."""
        member, device = copy.deepcopy(dynamics), self.critic.policy.device
        for weight, _ in member.weights:
            draws = th.as_tensor(rng.standard_normal(weight.shape, np.float32), device=device)
            weight += _MEMBER_NOISE * weight.square().mean().sqrt() * draws
        optimizer = make_optimizer([member.requires_grad_()], self.critic.weight_decay)
        sample = self.buffer.pick(min(self.buffer.size(), _MEMBER_STEPS * _MEMBER_BATCH), rng)
        for step in range(_MEMBER_STEPS):
            for group in optimizer.param_groups:
                group["lr"] = _MEMBER_RATE * (1 - step / _MEMBER_STEPS)
            optimizer.zero_grad()
            examples = self._examples(member, sample[rng.integers(len(sample), size=_MEMBER_BATCH)])
            member.loss(*examples, self.critic.is_precise).backward()
            optimizer.step()
        return member.requires_grad_(False)

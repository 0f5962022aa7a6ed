"""The critics of PSVF and the PAVFs: what one must do, and the paper's."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch as th
from stable_baselines3.common.utils import polyak_update

from sb3_pbvf.checks import check_number
from sb3_pbvf.critics.base import Critic, NetworkCritic
from sb3_pbvf.critics.encodings import Encoding
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.equations import td_loss
from sb3_pbvf.td.relabelling import Label

# How fast the scale follows the targets: over about fifty moves of the target network, so no batch can jolt it.
_RESCALING_RATE = 0.02


class TransitionCritic(Critic):
    """
    V(s, θ) or Q(s, a, θ). A subclass builds its layers in ``__init__``, and writes ``forward``.

    This class adds a target network, Adam, and targets scaled to about one. The model's ``critic_kwargs`` follow the
    three arguments.

    :param action_size: Width of what it reads beside the state: an action, the policy's behaviour there, or nothing.
    """

    weights: th.Tensor

    def __init__(self, policy: ThetaPolicy, encoding: Encoding, action_size: int) -> None:
        super().__init__(policy, encoding)
        self.obs_size, self.action_size = policy.layout.size, action_size
        self.register_buffer("weights", th.tensor(policy.layout.balancing_weights), persistent=False)

    def forward(self, obs: th.Tensor, actions: th.Tensor, encodings: th.Tensor) -> th.Tensor:
        """
        Standardised values (policies, states).

        :param obs: Standardised, (policies, states, obs_size).
        :param actions: (policies, states, action_size).
        :param encodings: (policies, encoding.size).
        """
        raise NotImplementedError

    def standardise_obs(self, obs: th.Tensor) -> th.Tensor:
        return (self.policy.normalizer(obs) * self.weights).float()

    def predict(self, obs: th.Tensor, actions: th.Tensor, label: Label, training: bool = False) -> th.Tensor:
        """``forward`` on a labelled batch, as (groups, states, outputs). In training there may be further outputs."""
        encodings = label.encode()
        values = self(obs, actions, encodings if label.index is None else encodings[label.index])
        return self.check_shape(values, tuple(obs.shape[:2]))[..., None]

    @cached_property
    def target(self) -> TransitionCritic:
        """A copy that lags behind. It is given encodings, and so has none of its own."""
        shared = {id(self.policy): self.policy, id(self.encoding): None, id(self.optimizer): None}
        return copy.deepcopy(self, shared).requires_grad_(False)

    @th.no_grad()
    def target_values(self, obs: th.Tensor, actions: th.Tensor, labels: list[Label]) -> th.Tensor:
        """The target network's values, in reward units, for flat observations (batches, groups, states, size)."""
        obs, target = self.standardise_obs(obs), self.target
        if all(label is labels[0] for label in labels):
            # The groups' policies are the same throughout, so one pass serves all batches.
            joined_obs, joined_actions = (own.transpose(0, 1).flatten(1, 2) for own in (obs, actions))
            values = target.predict(joined_obs, joined_actions, labels[0])
            return target.scale.to_values(values[..., 0].unflatten(1, (len(obs), -1)).transpose(0, 1))
        return target.scale.to_values(th.stack(list(map(target.predict, obs, actions, labels, strict=True))))[..., 0]

    def update_target(self, tau: float) -> None:
        own = dict(self.named_parameters())
        polyak_update([own[name] for name, _ in self.target.named_parameters()], self.target.parameters(), tau)

    def follow_scale(self, targets: th.Tensor) -> None:
        for critic in self, self.target:
            critic.rescale(targets.reshape(-1, 1), _RESCALING_RATE)

    def all_targets(self, targets: th.Tensor, batches: Transitions) -> tuple[th.Tensor, th.Tensor | float]:
        """The targets of all that ``predict`` gives in training, and their weights in the loss."""
        return targets, 1.0

    def regress(
        self, batches: Transitions, actions: th.Tensor, labels: list[Label], targets: th.Tensor
    ) -> Iterator[int]:
        """Take a step towards each batch's targets in turn, and yield its index after it."""
        self.follow_scale(targets)
        targets, weights = self.all_targets(self.scale.standardise(targets[..., None]), batches)
        for k, obs in enumerate(self.standardise_obs(batches.obs)):
            predictions = self.predict(obs, actions[k], labels[k], training=True)
            self.descend(td_loss(predictions, targets[k], weights))
            yield k
        #: Of the values alone, in the last step.
        self.last_loss = float(td_loss(predictions.detach()[..., :1], targets[k][..., :1]))


class MlpTransitionCritic(NetworkCritic, TransitionCritic):
    """
    The paper's critic: an MLP on the state, the action and the encoding of theta.

    :param forecast_coef: Weight of a second task, to predict how the observation changes. It has many targets per
        step where the value has one, so it shapes the features sooner.
    :param network_kwargs: For ``ValueNetwork``, and ``normalize_targets``.
    """

    def __init__(self, *args: Any, forecast_coef: float, **network_kwargs: Any) -> None:
        super().__init__(*args)
        check_number("forecast_coef", forecast_coef)
        self.forecast_coef, self.n_forecasts = forecast_coef, len(self.policy.layout.tracked) if forecast_coef else 0
        self.build(self.encoding.size, self.obs_size + self.action_size, n_forecasts=self.n_forecasts, **network_kwargs)

    def forward(self, obs: th.Tensor, actions: th.Tensor, encodings: th.Tensor) -> th.Tensor:
        return self.network(encodings, th.cat([obs, actions], -1))[..., 0]

    def predict(self, obs: th.Tensor, actions: th.Tensor, label: Label, training: bool = False) -> th.Tensor:
        # Each distinct theta is projected once, however many transitions it serves.
        return self.network(label.encode(), th.cat([obs, actions], -1), label.index, forecast=training)

    def all_targets(self, targets: th.Tensor, batches: Transitions) -> tuple[th.Tensor, th.Tensor]:
        weights = targets.new_tensor([1.0] + [self.forecast_coef / max(self.n_forecasts, 1)] * self.n_forecasts)
        return th.cat([targets, batches.standardised_changes()[..., : self.n_forecasts]], -1), weights

"""What a temporal-difference algorithm asks of the training of its critic, whichever kind that is."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.equations import saturation_penalty


class Update(ABC):
    """
    Trains one kind of critic, climbs it, and asks it.

    :param model: The algorithm. Its arguments are read as they are needed, since a user may change them.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def train(self, n_steps: int, update_policy: bool) -> dict[str, float]:
        """Take so many steps of the critic, with the policy's in between, and give what is to be logged."""

    def train_offline(self, n_steps: int) -> dict[str, float]:
        """The same, when no new data will correct the policy."""
        return self.train(n_steps, update_policy=True)

    @abstractmethod
    def actor_gradient(self, policy: ThetaPolicy, batch: Transitions, rng: np.random.Generator) -> th.Tensor:
        """What a policy ascends on the batch's states: the algorithm's gradient, and a pull away from saturation."""

    def step_actor(self, policy: ThetaPolicy, gradient: th.Tensor) -> None:
        policy.theta.grad = -gradient
        policy.step()

    @abstractmethod
    def estimate(
        self, candidates: list[Candidates], obs: th.Tensor, actions: th.Tensor | None, is_batch: bool, with_std: bool
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """
        Values in reward units, and their uncertainties if they are wanted and the critic has any.

        :param actions: Features of the first action in each state; None for each policy's own.
        :param is_batch: Give (policies, states), and not the mean over the states.
        """

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Transitions:
        """Transitions as tensors, with these leading dimensions."""
        model = self.model
        batch = self.gather(model.replay_buffer.pick(math.prod(shape), rng), model.n_steps, model.gamma)
        return Transitions(*(field.unflatten(0, shape) for field in batch))

    def gather(self, places: np.ndarray, n_steps: int, gamma: float) -> Transitions:
        return self.model.replay_buffer.transitions(places, n_steps, gamma).to(self.model.device)

    def penalty(self, policy: ThetaPolicy, outputs: th.Tensor) -> th.Tensor | float:
        if not (self.model.saturation_coef and policy.action_dist.saturates):
            return 0.0
        # Without the last outputs, which do not depend on the state.
        return self.model.saturation_coef * saturation_penalty(outputs[..., : policy.network.shapes[-1][1]])

"""Measures how large useful actions are, where the bounds are far wider."""

import math

import numpy as np
import torch as th
from torch import nn

# The noise starts at this power of a half of its full size, and doubles with each rung.
_N_RUNGS = 12
# Transitions with the least noise, which show the task's own rewards, and transitions per rung.
_FIRST_TRANSITIONS, _RUNG_TRANSITIONS = 50, 10
# Noise is ruinous if every reward is a cost, and the costs are this many times the rewards' usual size. A new episode
# can do that too, so the rung before must show the onset, and the cost must have grown since or be beyond doubt.
_RUIN, _ONSET, _GROWTH, _CERTAIN = 4.0, 1.5, 2.0, 50.0
# The unit is then so many times smaller than the last rung.
_RETREAT = 8
# Afterwards it tends to so many times the size of the policy's actions, by at most these factors per update, and ends
# no more than so many times smaller than it began. If it began as the whole range, it stays.
_UNIT_PER_OUTPUT, _MOST_GROWTH, _MOST_SHRINKING, _ROOM = 3, 1.1, 1.02, 4
# Noise in training is about a third of the unit.
_UNIT_PER_ACTION = 3


class ActionUnit(nn.Module):
    """
    The size of useful continuous actions, as a share of half their range.

    It multiplies the noise and the steps of the policy's last layer, and the critic reads actions in it. Before
    training, the noise rises from almost nothing, and stops if it ruins the rewards. Wide noise first would fill the
    buffer with states and costs that no good policy meets.
    """

    size: th.Tensor
    least: th.Tensor
    is_rising: th.Tensor
    #: The usual size of the rewards before the last rung, and the last rung's cost. Negative until they are known.
    costs: th.Tensor

    def __init__(self, is_continuous: bool) -> None:
        super().__init__()
        self.register_buffer("size", th.tensor(0.5**_N_RUNGS if is_continuous else 1.0, dtype=th.float64))
        self.register_buffer("least", self.size.clone())
        self.register_buffer("is_rising", th.tensor(is_continuous))
        self.register_buffer("costs", th.full((2,), -1.0, dtype=th.float64))
        self.rewards: list[float] = []

    @staticmethod
    def rung_steps(n_envs: int) -> int:
        """Vector steps. An action's effect on the state shows only in the second."""
        return max(math.ceil(_RUNG_TRANSITIONS / n_envs), 2)

    @classmethod
    def total_steps(cls, n_envs: int) -> int:
        return (_N_RUNGS + 1 + _FIRST_TRANSITIONS // _RUNG_TRANSITIONS) * cls.rung_steps(n_envs)

    def settle(self, size: float) -> None:
        self.size.fill_(min(size, 1.0))
        self.least.copy_(self.size / _ROOM)
        self.is_rising.fill_(False)

    def settle_on(self, actions: th.Tensor) -> None:
        """Take the unit from the actions in some data."""
        self.settle(_UNIT_PER_ACTION * float(actions.square().mean().sqrt()) or 1.0)

    def rise(self, rewards: np.ndarray, n_envs: int) -> None:
        """Take in rewards that were earned under the present noise."""
        self.rewards += rewards.tolist()
        (usual, previous), size = self.costs.tolist(), float(self.size)
        if len(self.rewards) < max(self.rung_steps(n_envs) * n_envs, _FIRST_TRANSITIONS * (usual < 0)):
            return
        own, self.rewards = np.array(self.rewards), []
        cost = -float(np.median(own))
        if usual < 0:
            usual = previous = float(np.abs(own).mean())
            if usual < size**2:
                # Only the noise has earned anything, so a reward is yet to be found.
                return self.settle(1.0)
        elif (
            (own < 0).all()
            and previous > _ONSET * usual
            and cost > max(_RUIN * usual, min(_GROWTH * previous, _CERTAIN * usual))
        ):
            # Costs grow with the square of the noise, so large ones tell how far it has overshot.
            return self.settle(size / max(_RETREAT, _RETREAT * (cost / (_CERTAIN * usual)) ** 0.5))
        if size == 1:
            return self.settle(1.0)
        self.costs.copy_(th.tensor([np.clip(abs(previous), usual, _ONSET * usual), cost]))
        self.size *= 2

    def follow(self, outputs: th.Tensor, newest: np.ndarray, typical: np.ndarray) -> None:
        """
        Keep in step with a policy's outputs (states, actions). The few states of a divergence must not count.

        More noise calls for larger corrections, which would call for more noise. So the unit shrinks while the
        ``newest`` rewards are all costs, and worse than the ``typical`` ones of the data.
        """
        if self.least * _ROOM >= 1:
            return
        size, wanted = float(self.size), _UNIT_PER_OUTPUT * float(outputs.square().mean(1).sqrt().median())
        if (newest < 0).all() and np.median(newest) < np.median(typical):
            wanted = 0
        self.size.fill_(min(max(wanted, size / _MOST_SHRINKING, float(self.least)), _MOST_GROWTH * size, 1.0))

"""A temporal-difference critic without an environment: its estimates, and data from a file."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.critics.candidates import Candidates
from sb3_pbvf.td.buffer import ThetaReplayBuffer
from sb3_pbvf.td.critic import TransitionCritic


@th.no_grad()
def estimate(
    critic: TransitionCritic,
    candidates: list[Candidates],
    flat_obs: np.ndarray,
    action: Any,
    first_actions: Callable[[th.Tensor], th.Tensor],
) -> th.Tensor:
    """
    Values (policies, states), in reward units.

    :param action: The first action in each state, in the environment's units; None for each policy's own.
    :param first_actions: From a behaviour, the inputs (choices, states, features) whose values average to its value.
    """
    policy, values = critic.policy, []
    policy.layout.check(flat_obs)
    obs, dist = th.as_tensor(flat_obs, device=policy.device), policy.action_dist
    if action is not None:
        if np.size(action) != len(obs) * dist.action_size:
            raise ValueError(f"`action` must hold one action for each of the {len(obs)} observations")
        action = dist.features(th.as_tensor(dist.from_env(np.asarray(action)), device=policy.device))[None]
    inputs = critic.standardise_obs(obs)
    for policies in candidates:
        for encoding, behaviour in zip(critic.encoding(policies), policies.behaviour(obs), strict=True):
            actions = first_actions(behaviour) if action is None else action
            each = critic(inputs.repeat(len(actions), 1)[None], actions.flatten(0, 1)[None], encoding[None])
            values.append(critic.scale.to_values(each.view(len(actions), -1).mean(0)))
    return th.stack(values)


def add_data(buffer: ThetaReplayBuffer, arrays: dict[str, np.ndarray]) -> None:
    """Add a saved buffer's content, unless that would push anything out."""
    buffer.check(arrays)
    if (needed := buffer.size() + len(arrays["rewards"])) > buffer.capacity:
        raise ValueError(f"The data does not fit in the buffer: raise `buffer_size` to {needed}")
    buffer.extend(arrays)

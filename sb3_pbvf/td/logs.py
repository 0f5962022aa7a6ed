"""Transitions that something else has logged: SB3's replay buffers, Minari's datasets, and plain arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_pbvf.checks import check_arrays, check_finite
from sb3_pbvf.policies import ThetaPolicy

# The usual names of each array, in D4RL, Minari, Gymnasium and SB3.
_NAMES = {
    "observations": ("observations", "obs"),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "terminals": ("terminals", "terminations", "terminated", "dones"),
    "timeouts": ("timeouts", "truncations", "truncated"),
    "next_observations": ("next_observations", "next_obs"),
}
_OPTIONAL = "timeouts", "next_observations"
# Of an action beyond its bounds, as a share of their range: the rounding of a file in lower precision.
_ROUNDING = 1e-3


class Log(NamedTuple):
    """Steps in the order of time, with flat observations, and actions in the environment's units."""

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    #: Whether the episode ends here, for any reason.
    ends: np.ndarray
    next_obs: np.ndarray


def read_logs(data: Any, policy: ThetaPolicy) -> dict[str, np.ndarray]:
    """As the arrays of a saved ``ThetaReplayBuffer``, in which the policy itself stands for whatever acted."""
    if isinstance(data, ReplayBuffer):
        logs = _from_buffer(data, policy)
    elif hasattr(data, "iterate_episodes"):
        logs = _from_minari(data, policy)
    elif isinstance(data, Mapping):
        logs = [_from_arrays(data, policy)]
    else:
        raise ValueError(
            "The data must be a replay buffer, a Minari dataset, a dict of arrays, or the file of a buffer or of such "
            f"a dict, and not a {type(data).__name__}"
        )
    if not (logs := [log for log in logs if len(log.rewards)]):
        raise ValueError("The data holds no transition")
    starts = np.cumsum([0, *(len(log.rewards) for log in logs[:-1])])
    log = Log(*map(np.concatenate, zip(*logs, strict=True)))
    check_finite("the data's `rewards`", log.rewards)
    check_finite("the data's `observations`", log.obs)
    # Nothing follows a termination, so its observation may be anything.
    unusable = log.terminated & ~np.isfinite(log.next_obs).all(1)
    log.next_obs[unusable] = log.obs[unusable]
    check_finite("the data's `next_observations`", log.next_obs)
    policy.layout.check(log.obs)
    policy.layout.check(log.next_obs[~log.terminated])
    _check_actions(log.actions, policy.action_space)
    first = np.append(True, log.ends[:-1] | (log.next_obs[:-1] != log.obs[1:]).any(1))
    first[starts] = True
    links = np.append(~first[1:], False)
    # A buffer that has wrapped around begins in the middle of an episode.
    first[starts] = not getattr(data, "full", False)
    outputs = np.broadcast_to(np.float32(0), (len(first), policy.network.n_outputs))
    return policy.snapshot()._asdict() | {
        "obs": log.obs, "next_obs": log.next_obs, "actions": policy.action_dist.from_env(log.actions),
        "rewards": log.rewards, "terminated": log.terminated, "first": first, "links": links.astype(np.int32),
        "outputs": outputs, "next_outputs": outputs, "policy_ids": np.zeros(len(first), int),
    }  # fmt: skip


def _check_actions(actions: np.ndarray, space: spaces.Space) -> None:
    check_finite("the data's `actions`", actions)
    if isinstance(space, spaces.Box):
        slack = _ROUNDING * (space.high - space.low.astype(float))
        outside = (actions < space.low - slack) | (actions > space.high + slack)
    else:
        start = getattr(space, "start", 0)
        counts = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", getattr(space, "n", 0))
        outside = (actions < start) | (actions >= start + counts) | (actions % 1 != 0)
    if outside.any():
        raise ValueError(
            f"The data's action {actions[outside.nonzero()[0][0]]} is outside the action space {space}. Actions must "
            "be those that the environment applied, in its own units"
        )


def _check_spaces(data: Any, policy: ThetaPolicy) -> None:
    """Observations' bounds and precision do not matter here, and libraries often loosen them."""
    theirs, ours = data.action_space, policy.action_space
    is_box = isinstance(theirs, spaces.Box) and isinstance(ours, spaces.Box) and theirs.shape == ours.shape
    if not (np.allclose([theirs.low, theirs.high], [ours.low, ours.high]) if is_box else theirs == ours):  # type: ignore[attr-defined]
        raise ValueError(f"The data's action space is {theirs}, and the model's {ours}")
    if spaces.flatdim(data.observation_space) != spaces.flatdim(policy.observation_space):
        raise ValueError(
            f"The data's observation space is {data.observation_space}, and the model's {policy.observation_space}"
        )


def _flatten(name: str, obs: Any, policy: ThetaPolicy) -> np.ndarray:
    try:
        flat_obs, is_batch = policy.flatten_obs(obs)
    except (ValueError, AssertionError) as error:
        raise ValueError(f"The data's `{name}` are not from {policy.observation_space}: {error}") from error
    if not is_batch or flat_obs.dtype.kind not in "biuf":
        raise ValueError(f"The data's `{name}` must hold a row of numbers for each step")
    return flat_obs.astype(policy.layout.dtype)


def _from_buffer(buffer: ReplayBuffer, policy: ThetaPolicy) -> list[Log]:
    """One log for each environment."""
    _check_spaces(buffer, policy)
    size, space, layout = buffer.buffer_size, policy.action_space, policy.layout
    # Without `next_observations`, the oldest step's observation has been overwritten.
    oldest = buffer.pos + buffer.optimize_memory_usage - size if buffer.full else 0
    places = np.arange(oldest, buffer.pos) % size

    def flat(obs: Any, places: np.ndarray, env: int) -> np.ndarray:
        own = {key: part[places, env] for key, part in obs.items()} if isinstance(obs, dict) else obs[places, env]
        return layout.flatten(own).astype(layout.dtype)

    logs = []
    for env in range(buffer.n_envs * bool(len(places))):
        actions, ends = buffer.actions[places, env].reshape(-1, *(space.shape or ())), buffer.dones[places, env] > 0
        if isinstance(space, spaces.Box):
            # SB3 stores continuous actions scaled to ±1.
            actions = space.low + (actions + 1) / 2 * (space.high - space.low)
        following = (
            (buffer.observations, (places + 1) % size)
            if buffer.optimize_memory_usage
            else (buffer.next_observations, places)
        )
        terminated = ends & (buffer.timeouts[places, env] == 0)
        obs, rewards = flat(buffer.observations, places, env), buffer.rewards[places, env]
        logs.append(Log(obs, actions, rewards, terminated, ends, flat(*following, env)))
    return logs


def _from_minari(dataset: Any, policy: ThetaPolicy) -> list[Log]:
    _check_spaces(dataset, policy)
    logs = []
    for episode in dataset.iterate_episodes():
        obs, terminated = _flatten("observations", episode.observations, policy), np.asarray(episode.terminations, bool)
        actions = np.reshape(episode.actions, (-1, *(policy.action_space.shape or ())))
        logs.append(Log(obs[:-1], actions, np.asarray(episode.rewards), terminated, terminated, obs[1:]))
    return logs


def _from_arrays(data: Mapping[str, Any], policy: ThetaPolicy) -> Log:
    found = {}
    for name, aliases in _NAMES.items():
        if key := next((alias for alias in aliases if alias in data), None):
            found[name] = key
        elif name not in _OPTIONAL:
            raise ValueError(f"The data has no {' or '.join(f'`{alias}`' for alias in aliases)}, only {list(data)}")
    obs = _flatten(found["observations"], data[found["observations"]], policy)
    n, action_shape = len(obs), policy.action_space.shape or ()
    shapes: dict[str, tuple[int, ...]]
    shapes = {found[name]: (n,) for name in ("rewards", "terminals", "timeouts") if name in found}
    shapes["actions"] = (n, *action_shape)
    arrays = {key: np.asarray(data[key]) for key in shapes}
    # A single number per step may come as a column, or not.
    arrays |= {
        key: own.reshape(shapes[key])
        for key, own in arrays.items()
        if own.shape[:1] == (n,) and own.size == n == np.prod(shapes[key])
    }
    check_arrays(arrays, shapes, f"It needs an entry for each of the {n} observations, from this model's environment.")
    ends = arrays[found["terminals"]] != 0
    timeouts = arrays[found["timeouts"]] != 0 if "timeouts" in found else np.zeros(n, bool)
    # SB3's `dones` include the time limits.
    terminated = ends & ~timeouts if found["terminals"] == "dones" else ends
    steps = obs, arrays["actions"], arrays["rewards"], terminated, ends | timeouts
    if key := found.get("next_observations"):
        if len(next_obs := _flatten(key, data[key], policy)) != n:
            raise ValueError(f"The data has {n} observations, but {len(next_obs)} `{key}`")
        return Log(*steps, next_obs)
    # The next row holds the next observation, except where an episode or the data was cut.
    is_known = terminated | ~np.append(timeouts[:-1], True)
    return Log(*(own[is_known] for own in (*steps, np.where(terminated[:, None], obs, np.roll(obs, -1, 0)))))

"""Makes a model that starts by acting as a trained agent does."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_pbvf.checks import check_keys
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.agents import FREE_KEYS, adopt_statistics, named_statistics, read_agent, write_agent
from sb3_pbvf.policies.module_policy import ModulePolicy

# The two policies are compared on so many made-up observations. Continuous actions may differ by this share of their
# range, and this share of discrete ones may differ, where rounding breaks a tie.
_N_COMPARISONS, _TOLERANCE, _TIES = 64, 1e-3, 0.05


def model_from(cls: Any, agent: BaseAlgorithm, env: Any, vec_normalize: Any, kwargs: dict[str, Any]) -> Any:
    """See ``ThetaAlgorithm.from_model``."""
    if not isinstance(agent, BaseAlgorithm):
        raise ValueError(f"`from_model` takes a model, such as PPO.load(path), and not a {type(agent).__name__}")
    if (env := agent.get_env() if env is None else env) is None:
        raise ValueError("The agent has no environment: pass one")
    if not isinstance(agent.action_space, cls.action_spaces):
        raise ValueError(f"{cls.__name__} cannot take the agent's action space, {agent.action_space}")
    read, statistics = read_agent(agent.policy), _statistics_to_adopt(agent, env, vec_normalize)
    given = kwargs.pop("policy_kwargs", None) or {}
    check_keys("policy_kwargs of from_model", given, FREE_KEYS + ("scales", "bounds") * (not read.layers))
    model = cls(read.policy, env, policy_kwargs=read.policy_kwargs | given, **kwargs)
    for name in "observation_space", "action_space":
        if (ours := getattr(model, name)) != (theirs := getattr(agent, name)):
            raise ValueError(f"The agent's {name} is {theirs}, and the environment's {ours}")
    policy = model.policy
    write_agent(read, policy, keeps_noise="log_std_init" not in given)
    if isinstance(agent.policy, ThetaPolicy) and not isinstance(policy, ModulePolicy):
        policy.normalizer.load_state_dict(agent.policy.normalizer.state_dict())
    policy.anchor()
    if statistics is not None:
        adopt_statistics(statistics, policy)
    _compare(agent, statistics, policy)
    return model


def _statistics_to_adopt(agent: BaseAlgorithm, env: Any, given: Any) -> VecNormalize | None:
    """The agent's VecNormalize, unless it leaves observations alone or the new environment applies it already."""
    if isinstance(given, (str, os.PathLike)):
        given = pickle.loads(Path(given).read_bytes())
    if not (given is None or given is False or isinstance(given, VecNormalize)):
        raise ValueError(f"`vec_normalize` must be a VecNormalize, its file or False, not a {type(given).__name__}")
    own = agent.get_vec_normalize_env() if given is None else given
    applied = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    # SB3 keeps this only under a VecNormalize, and saves it.
    if own is None and applied is None and getattr(agent, "_last_original_obs", None) is not None:
        raise ValueError(
            "The agent was trained under a VecNormalize: pass that or its file as `vec_normalize`, or False if it "
            "normalised only rewards"
        )
    if applied is not None and applied.norm_obs:
        if own is not applied and (own is not None or agent.get_env() is not None) and not _agree(own, applied):
            raise ValueError("The environment's VecNormalize does not hold the agent's statistics: leave it out")
        return None
    if not own or not own.norm_obs:
        return None
    if isinstance(agent.policy, ThetaPolicy):
        raise ValueError("A VecNormalize around a policy's own statistics cannot be carried over: pass it as `env`")
    # By its attributes, since a VecNormalize from a file has no environment to pass the question on to.
    if vars(own).get("observation_space") != agent.observation_space:
        raise ValueError("A VecNormalize beneath other wrappers cannot be carried over: pass them all as `env`")
    return own


def _agree(first: Any, second: VecNormalize) -> bool:
    if not first or not first.norm_obs:
        return False
    named = named_statistics(first), named_statistics(second)
    return named[0].keys() == named[1].keys() and all(
        np.array_equal(own.mean, named[1][key].mean) and np.array_equal(own.var, named[1][key].var)
        for key, own in named[0].items()
    )


def _compare(agent: BaseAlgorithm, statistics: VecNormalize | None, policy: ThetaPolicy) -> None:
    """A subclass may act in a way that its layers do not show."""
    flat_obs = policy.plausible_obs(_N_COMPARISONS, np.random.default_rng(0)).astype(policy.layout.dtype)
    obs, space = policy.layout.unflatten(flat_obs), policy.action_space
    ours = policy.predict(obs, deterministic=True)[0].astype(float)
    theirs = agent.predict(statistics.normalize_obs(obs) if statistics else obs, deterministic=True)[0]
    is_box = isinstance(space, spaces.Box)
    tolerance = _TOLERANCE * (space.high - space.low) if isinstance(space, spaces.Box) else 0
    if np.mean(np.abs(ours - np.reshape(theirs, ours.shape)) > tolerance) > (0 if is_box else _TIES):
        raise ValueError(
            f"The agent's {type(agent.policy).__name__} cannot be carried over: its actions are not those of its layers"
        )

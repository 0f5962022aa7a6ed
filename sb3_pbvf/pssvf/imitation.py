"""Turns agents of any architecture into thetas that act as they do, so that their returns can train V(θ)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_pbvf.checks import check_number
from sb3_pbvf.critics.candidates import Candidates, ThetaCandidates
from sb3_pbvf.policies import ThetaPolicy
from sb3_pbvf.policies.arrays import to_numpy
from sb3_pbvf.policies.fitting import fit_thetas
from sb3_pbvf.pssvf.episodes import STATES_PER_EPISODE, EpisodeMemory

# States on which the agents are imitated; and the steps, their batch size, and how far the first moves a unit's output.
_N_STATES, _N_STEPS, _BATCH_SIZE, _RATE = 1024, 300, 64, 0.8
# Agents that are imitated side by side.
_CHUNK = 32


def are_pairs(data: Any) -> bool:
    """Whether this is a list of agents, each with its return."""
    return isinstance(data, Sequence) and any(
        isinstance(own, Sequence) and len(own) and hasattr(own[0], "predict") for own in data
    )


def visited_obs(agent: Any, policy: ThetaPolicy) -> np.ndarray:
    """The flat observations that a model still holds from its training, in the environment's units."""
    if hasattr(agent, "experience") and agent.stored_policies():
        return agent.experience.stored_obs()
    buffer = getattr(agent, "replay_buffer", None) or getattr(agent, "rollout_buffer", None)
    if not hasattr(buffer, "observations") or buffer is None or not buffer.size():
        return np.zeros((0, policy.layout.size), policy.layout.dtype)
    obs, normalizer = buffer.observations, agent.get_vec_normalize_env()
    # A rollout buffer has been flattened over its environments, and holds what the policy saw.
    is_rollout = not hasattr(buffer, "next_observations")
    n = None if is_rollout else buffer.size()
    obs = {key: own[:n] for key, own in obs.items()} if isinstance(obs, dict) else obs[:n]
    return policy.layout.flatten(normalizer.unnormalize_obs(obs) if normalizer and is_rollout else obs)


def imitate(pairs: Sequence[Any], candidates_of: Callable, memory: EpisodeMemory) -> dict[str, np.ndarray]:
    """
    The ``theta``, ``returns`` and ``states`` of each agent. One of the policy's own architecture is taken exactly.

    The others are imitated in the states that the model and the agents have met; without any, states are made up.
    """
    for pair in pairs:
        if not (isinstance(pair, Sequence) and len(pair) == 2 and hasattr(pair[0], "predict")):
            raise ValueError(f"Each entry of the data must be a pair of an agent and its return, not {pair!r}")
        check_number("each agent's return", pair[1], -np.inf)
    (agents, returns), policy = zip(*pairs, strict=True), memory.policy
    candidates: list[Candidates] = candidates_of(agents)
    rng, network, dist = np.random.default_rng(0), policy.network, policy.action_dist
    own_obs = memory.stored_obs() if len(memory) else None
    pools = [
        own for own in (own_obs, *(visited_obs(agent, policy) for agent in agents)) if own is not None and len(own)
    ]
    picked = [own[rng.integers(len(own), size=-(-_N_STATES // len(pools)))] for own in pools]
    obs = (np.concatenate(picked) if pools else policy.plausible_obs(_N_STATES, rng)).astype(policy.layout.dtype)
    if not policy.normalizer.count:
        policy.observe(obs)
    states, thetas = th.as_tensor(obs, device=policy.device), policy.theta.detach().repeat(len(candidates), 1)
    foreign = []
    for index, own in enumerate(candidates):
        if isinstance(own, ThetaCandidates) and network.matches(own.network) and network.extractor is None:
            thetas[index] = own.thetas_like(policy).detach()
        else:
            foreign.append(index)

    def error(targets: th.Tensor, thetas: th.Tensor) -> th.Tensor:
        batch = th.as_tensor(rng.integers(len(states), size=_BATCH_SIZE))
        outputs = network.outputs(policy.current(thetas), states[batch][None])
        return (dist.behaviour(outputs) - targets[:, batch]).square().sum()

    for indices in th.tensor(foreign, dtype=th.long).split(_CHUNK) if foreign else ():
        with th.no_grad():
            loss = partial(error, th.cat([candidates[index].behaviour(states) for index in indices.tolist()]))
        thetas[indices] = fit_thetas(network, thetas[indices], loss, _N_STEPS, _RATE * network.step_scale())
    kept = obs[rng.integers(len(obs), size=(len(candidates), STATES_PER_EPISODE))]
    return {"theta": to_numpy(network.project(thetas)), "returns": np.array(returns, float), "states": kept}

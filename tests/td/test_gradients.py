"""With the exact critic put in, each actor's gradient is that of the off-policy objective Σ_s d_b(s) V(s, θ)."""

import numpy as np
import pytest
import torch as th

from sb3_pbvf import PAVF, PSVF, StochasticPAVF
from sb3_pbvf.envs import LQR
from sb3_pbvf.td.buffer import Transitions
from tests.td.exact import RAW_LINEAR, Chain, chain_values, lqr_q, lqr_v


def actor_gradient(algorithm, env, policy_kwargs, theta, critic, obs, actions=None, behaviour=None, **kwargs):
    """Through the default probing encoding, from which the exact critic reads the theta of a linear policy."""
    probes = np.eye(3, dtype=np.uint8) if isinstance(env, Chain) else np.float32([[0], [1]])
    model = algorithm(
        "LinearPolicy", env, saturation_coef=0, critic_type="neural", policy_kwargs=policy_kwargs, **kwargs
    )
    model.policy.load_from_vector(theta.numpy())
    model.critic.encoding.probes[: len(probes)] = th.tensor(probes)

    def decode(encoding):
        probed = encoding.view(model.n_probes, -1)[: len(probes)]
        if isinstance(env, Chain):
            return th.cat([probed.log().flatten(), th.zeros(2)])
        return th.cat([probed[1, :1] - probed[0, :1], probed[0, :1], probed[0, 1:].log()])

    model.critic.forward = lambda obs, actions, encodings: critic(decode(encodings[0]), obs[0], actions[0])[None]
    return model.actor_gradient(model.policy, Transitions(obs, behaviour, actions, *[None] * 6), model.rng).double()


def finite_differences(objective, theta):
    return th.stack(
        [(objective(theta + step) - objective(theta - step)) / 2e-5 for step in 1e-5 * th.eye(len(theta)).double()]
    )


def check(gradient, exact, tolerance, has_classic):
    assert (gradient() - exact).norm() < tolerance * exact.norm()
    if has_classic:
        assert (gradient(theta_gradient=False) - exact).norm() > 0.05 * exact.norm()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algorithm", [PSVF, StochasticPAVF])
def test_finite_mdp(algorithm, seed):
    theta = th.tensor(np.random.default_rng(seed).normal(0, 0.5, 8))
    # The behaviour policy takes the second action three times in four, and the batch holds exactly those shares.
    states, actions = th.tensor([0, 0, 0, 1, 1, 2]).repeat_interleave(4), th.tensor([0, 1, 1, 1]).repeat(6)[:, None]
    obs, behaviour = th.eye(3)[states], th.tensor([1.0, 3.0]).log().expand(24, 2)

    def critic(theta, obs, actions):
        v, q = chain_values(theta)
        return obs.double() @ v if algorithm is PSVF else (obs.double() @ q * actions).sum(1)

    def gradient(**kwargs):
        return actor_gradient(
            algorithm, Chain(), {"stochastic": True}, theta, critic, obs, actions, behaviour, **kwargs
        )

    check(gradient, finite_differences(lambda t: chain_values(t)[0][states].mean(), theta), 1e-4, algorithm is not PSVF)


@pytest.mark.parametrize("w, b", [(-0.3, 0.2), (-1.4, -0.3)])
@pytest.mark.parametrize(
    "algorithm, own",
    [
        (PSVF, {}),
        (PAVF, {}),
        (StochasticPAVF, {"reparameterize": False, "max_ratio": None}),
        (StochasticPAVF, {"seed": 0}),
    ],
)
def test_lqr(algorithm, own, w, b):
    stochastic = algorithm is StochasticPAVF
    theta, states = th.tensor([w, b, -1.0][: 2 + stochastic]).double(), th.tensor([-0.5, 0.1, 0.8])
    # Quantiles of the behaviour policy N(0, 1) stand for its draws.
    obs = states.repeat_interleave(2000)[:, None]
    actions = th.special.ndtri((th.arange(2000) + 0.5) / 2000).repeat(3)[:, None]

    def critic(theta, obs, actions):
        return lqr_v(theta, obs[:, 0]) if algorithm is PSVF else lqr_q(theta, obs[:, 0], actions[:, 0])

    def gradient(**kwargs):
        kwargs |= own
        return actor_gradient(algorithm, LQR(), RAW_LINEAR, theta, critic, obs, actions, th.zeros(6000, 2), **kwargs)

    exact = finite_differences(lambda t: lqr_v(t, states).mean(), theta)
    check(gradient, exact, 2e-2 if stochastic else 1e-4, algorithm is not PSVF)

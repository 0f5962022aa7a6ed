"""Exact means and variances of the estimators, on an MDP small enough to enumerate."""

import itertools

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pbvf import REINFORCE
from sb3_pbvf.reinforce.estimators import Trajectory, episode_gradients, optimal_baselines, step_returns
from tests.tasks import Cue

THETA = th.tensor([0.3, -0.2, -0.5, 0.4, 0.1, 0.0], dtype=th.float64)
REWARDS = [[1.0, -0.5], [2.0, 4.0]]


def outcomes(theta, may_end=True, shift=0.0):
    """Every trajectory with its probability. Action 1 leads to state 1, or may end the episode; action 0 stays."""
    policy, found = (theta[:4].view(2, 2) + theta[4:]).softmax(1), []

    def add(chance, states, actions):
        rewards = np.array([REWARDS[s][a] + shift for s, a in zip(states, actions, strict=True)])
        found.append(
            (
                chance * policy[states, actions].prod(),
                Trajectory(np.eye(2)[states], np.array(actions)[:, None], rewards),
            )
        )

    for first, second in itertools.product(range(2), repeat=2):
        add(0.7 if first and may_end else 1.0, [0, first], [first, second])
    if may_end:
        add(0.3, [0], [1])
    return found


def exact_gradient(objective):
    theta = THETA.clone().requires_grad_()
    return th.autograd.grad(objective(theta), theta)[0]


def make(**kwargs):
    model = REINFORCE(
        "LinearPolicy", Cue(spaces.Discrete(2), spaces.Discrete(2)), initial_weights=THETA.numpy(), seed=0, **kwargs
    )
    if model.state_value:
        batch = [trajectory for _, trajectory in outcomes(THETA)]
        model.state_value.fit(batch, model.rng)
    return model


def moments(model, n_episodes=2, **kwargs):
    """The mean and the total variance of a batch's estimate."""
    batches = list(itertools.product(outcomes(THETA, **kwargs), repeat=n_episodes))
    chances = th.stack([th.stack([chance for chance, _ in batch]).prod() for batch in batches])
    estimates = th.stack([model.gradient_estimates([own for _, own in batch]).mean(0) for batch in batches]).double()
    mean = chances @ estimates
    return mean, float(chances @ (estimates - mean).square().sum(1))


@pytest.mark.parametrize("gamma, n_episodes", [(1.0, 2), (0.6, 2), (0.6, 3)])
@pytest.mark.parametrize("reward_to_go", [False, True])
@pytest.mark.parametrize("baseline", [None, "mean", "optimal", "value"])
def test_the_mean_is_the_policy_gradient(baseline, reward_to_go, gamma, n_episodes):
    def discounted_return(theta):
        return sum(chance * (own.rewards @ gamma ** np.arange(len(own.rewards))) for chance, own in outcomes(theta))

    model = make(baseline=baseline, reward_to_go=reward_to_go, gamma=gamma, discount_gradient=True)
    th.testing.assert_close(moments(model, n_episodes)[0], exact_gradient(discounted_return), atol=1e-5, rtol=0)


@pytest.mark.parametrize("baseline", [None, "mean", "optimal", "value"])
def test_without_gamma_to_the_t_states_are_weighed_by_their_undiscounted_visits(baseline):
    """The mean is then Σ_t E[∇θ Σ_a π(a | s_t) Q_t(s_t, a)], with the visits and the discounted Q held fixed."""

    def surrogate(theta):
        policy, fixed = ((own[:4].view(2, 2) + own[4:]).softmax(1) for own in (theta, THETA))
        rewards, goes_on = th.tensor(REWARDS).double(), th.tensor([1.0, 0.7]).double()
        first_q = rewards[0] + 0.6 * goes_on * (fixed * rewards).sum(1)
        return policy[0] @ first_q + (fixed[0] * goes_on) @ (policy * rewards).sum(1)

    model = make(baseline=baseline, gamma=0.6, discount_gradient=False)
    th.testing.assert_close(moments(model)[0], exact_gradient(surrogate), atol=1e-5, rtol=0)


@pytest.mark.parametrize("reward_to_go", [False, True])
def test_no_constant_beats_the_optimal_baseline(reward_to_go):
    chances, batch = zip(*outcomes(THETA), strict=True)
    chances, returns = th.stack(chances), np.concatenate([step_returns(own.rewards, 1, reward_to_go) for own in batch])
    u, g = (x.double() for x in episode_gradients(make().policy, batch, [returns, np.ones_like(returns)]))
    # An extra episode's baseline, from others that are weighted by their probabilities.
    weighted = [th.cat([x[:1], x * chances.sqrt()[:, None]]) for x in (u, g)]
    best = optimal_baselines(*weighted)[0]

    def variances(baseline):
        estimates = u - baseline * g
        return chances @ (estimates - chances @ estimates).square()

    for other in [*th.linspace(-5, 8, 53), best + 0.01, best - 0.01]:
        assert (variances(best) <= variances(other) + 1e-12).all()
    mean_return = chances @ th.tensor([own.rewards.sum() for own in batch])
    assert variances(best).sum() < 0.99 * variances(mean_return).sum()


@pytest.mark.parametrize("reward_to_go", [False, True])
def test_a_shift_of_the_rewards_matters_only_without_a_baseline(reward_to_go):
    def inflation(baseline):
        model = make(baseline=baseline, reward_to_go=reward_to_go)
        return moments(model, may_end=False, shift=1000)[1] / moments(model, may_end=False)[1]

    assert inflation(None) > 10_000
    assert inflation("mean") == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_batched_episode_gradients_equal_separate_ones(seed):
    rng, policy = np.random.default_rng(seed), REINFORCE("MlpPolicy", Cue(), seed=seed).learn(100).policy
    batch = [
        Trajectory(*rng.normal(size=(2, n, 1)).astype(np.float32), rng.normal(size=n))
        for n in rng.choice([1, 3, 50], 6)
    ]
    (together,) = episode_gradients(policy, batch, [np.concatenate([own.rewards for own in batch])], ent_coef=0.3)
    for own, gradient in zip(batch, together, strict=True):
        distribution = policy.action_dist.distribution(
            policy.network.outputs(policy.current(), th.tensor(own.obs)[None])
        )
        total = (
            distribution.log_prob(th.tensor(own.actions)) * th.tensor(own.rewards) + 0.3 * distribution.entropy()
        ).sum()
        th.testing.assert_close(gradient, th.autograd.grad(total, policy.theta)[0], atol=1e-3, rtol=1e-3)

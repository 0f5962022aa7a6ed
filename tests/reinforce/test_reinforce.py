import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pbvf import REINFORCE
from tests.tasks import Cue, OnStep, mean_return, skill, small, theta


class Rendezvous(Cue):
    """Two blind steps, which pay for one action near 0.7 and one near -0.7: no single mode can do both."""

    def __init__(self):
        super().__init__(spaces.Discrete(1), length=2)

    def step(self, action):
        obs, _, _, done, info = super().step(action)
        low, high = sorted([action[0], self.previous if done else 0])
        self.previous = action[0]
        return obs, done * np.exp(-((low + 0.7) ** 2 + (high - 0.7) ** 2) / 0.2), done, False, info


def test_solves_cartpole_with_defaults():
    assert mean_return(REINFORCE("MlpPolicy", "CartPole-v1", seed=0).learn(60_000), "CartPole-v1") > 450


@pytest.mark.parametrize("reward_to_go", [False, True])
@pytest.mark.parametrize("baseline", [None, "mean", "optimal", "value"])
def test_every_variant_learns(baseline, reward_to_go):
    model = small(REINFORCE, Cue(length=2), baseline=baseline, reward_to_go=reward_to_go, n_episodes=8).learn(1000)
    model.save(file := io.BytesIO())
    assert skill(REINFORCE.load(file, Cue()).learn(1000)) > 0.85


@pytest.mark.parametrize("distribution", ["state_dependent", "correlated", "mixture"])
def test_every_distribution_learns(distribution):
    env = Cue(action_space=spaces.Box(-1, 1, (2,)))
    assert (
        skill(small(REINFORCE, env, policy_kwargs={"distribution": distribution}, ent_coef=1e-3).learn(3000), env)
        > 0.85
    )


def test_a_mixture_beats_one_gaussian_where_two_modes_are_needed():
    def score(distribution):
        kwargs = {"learning_rate": 0.05, "n_episodes": 32, "stats_window_size": 500, "seed": 0}
        model = REINFORCE("LinearPolicy", Rendezvous(), policy_kwargs={"distribution": distribution}, **kwargs)
        return np.mean([info["r"] for info in model.learn(8000).ep_info_buffer])

    # Two independent draws can at best differ half of the time.
    assert score("mixture") > max(0.35, 1.5 * score("gaussian"))


def test_sgd_takes_exactly_the_estimated_step_and_logs_its_variance():
    model = small(REINFORCE, policy_kwargs={"optimizer_class": th.optim.SGD, "log_std_init": -0.5})
    before, seen, estimate = theta(model), [], model.gradient_estimates
    model.gradient_estimates = lambda batch: seen.append(estimate(batch)) or seen[-1]
    model.learn(40, log_interval=None)
    np.testing.assert_allclose(theta(model) - before, 0.02 * seen[0].mean(0), atol=1e-6)
    assert model.logger.name_to_value["train/gradient_variance"] == pytest.approx(seen[0].var(0).sum().item() / 4)


@pytest.mark.parametrize("distribution", ["gaussian", "mixture"])
def test_entropy_bonus_widens_the_policy(distribution):
    model = small(REINFORCE, Cue(reward_scale=0), ent_coef=1.0, policy_kwargs={"distribution": distribution}).learn(
        1000
    )
    assert theta(model)[-1] > -0.3


def test_temperature_follows_its_schedule_between_batches():
    model, seen = (
        small(REINFORCE, Cue(action_space=spaces.Discrete(2)), inverse_temperature=lambda left: 3 - 2 * left),
        [],
    )
    model.learn(160, OnStep(lambda c: seen.append(c.model.policy.action_dist.inverse_temperature.item())))
    assert seen == np.repeat([1, 1.5, 2, 2.5], 40).tolist()
    with pytest.raises(ValueError, match="discrete actions"):
        small(REINFORCE, inverse_temperature=2.0)


def test_warm_starts_keep_what_the_weights_did():
    env = Cue(spaces.Box(9, 11, (1,)))
    teacher = small(REINFORCE, env).learn(2000)
    for weights in teacher.policy, teacher.policy.state_dict():
        assert skill(small(REINFORCE, env, initial_weights=weights, seed=1), env) == skill(teacher, env) > 0.85
    model = small(REINFORCE, env, "LinearPolicy", initial_weights=[3, -30, 0], learning_rate=0.0).learn(200)
    assert model.predict([10.1], deterministic=True)[0] == pytest.approx(np.tanh(0.3), abs=1e-4)


def test_leave_one_out_baselines_need_two_episodes():
    with pytest.raises(ValueError, match="n_episodes"):
        small(REINFORCE, n_episodes=1, baseline="mean")
    assert skill(small(REINFORCE, n_episodes=1, baseline="value").learn(1500)) > 0.85


def test_the_policy_stays_put_while_all_episodes_fail_alike():
    """A random policy never reaches MountainCar's goal, and must not drift from what might."""
    model = REINFORCE("MlpPolicy", "MountainCar-v0", seed=0)
    before = model.policy.parameters_to_vector().copy()
    np.testing.assert_allclose(model.learn(8000).policy.parameters_to_vector(), before, atol=1e-3)
    assert model._n_updates == 10

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from benchmarks.evaluation import episode_returns
from benchmarks.tasks import TASKS, Recipe
from sb3_pbvf import envs
from tests.envs import solutions
from tests.envs.solutions import SOLUTIONS


def simulate(env, act, n_episodes):
    return episode_returns(lambda observations: map(act, observations), [env], 0, n_episodes)


def agrees(returns, expected, slack=1e-3):
    return abs(returns.mean() - expected) <= 3.5 * returns.std() / len(returns) ** 0.5 + slack


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env_id", [name for name in gym.registry if name.startswith("pbvf/")])
def test_keeps_gymnasium_s_contract(env_id):
    env = gym.make(env_id)
    check_env(env.unwrapped)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(100):
        obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
        assert env.observation_space.contains(obs)
        if terminated or truncated:
            break
    assert terminated or truncated


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_best_policy_earns_its_closed_form_which_is_the_reference(name):
    env = Recipe.of(name).make()
    act, optimum = SOLUTIONS[name](env.unwrapped)
    assert TASKS[name]["reference"] == pytest.approx(optimum, rel=2e-3)
    assert agrees(simulate(env, act, 3 * TASKS[name]["episodes"]), optimum)


@pytest.mark.parametrize("name", [name for name in TASKS if name in SOLUTIONS or name.endswith(("-v0", "-v1"))])
def test_the_untrained_return_is_that_of_a_zero_output(name):
    """It takes the middle of a Box. Discrete actions tie, and the best of them counts."""
    task, env = TASKS[name], Recipe.of(name).make()
    if isinstance(space := env.action_space, spaces.Box):
        actions = [(space.low + space.high) / 2]
    else:
        actions = list(np.ndindex(*space.nvec)) if isinstance(space, spaces.MultiDiscrete) else range(space.n)
    returns = max((simulate(env, lambda _, own=own: own, task["episodes"]) for own in actions), key=np.mean)
    assert agrees(returns, task["untrained"], 0.005 * (task["reference"] - task["untrained"]))


@pytest.mark.parametrize("env, times", [(envs.Plant(3), 3), (envs.Cruise(), 100), (envs.Stage(), 1000)])
def test_riccati_s_gains_cannot_be_bettered_and_need_little_of_the_actuator(env, times):
    gains, rng = solutions.riccati_gains(env), np.random.default_rng(0)
    # The gains are optimal for an endless episode, and within 1% of that for 50 steps.
    best = 0.99 * solutions.feedback_return(env, gains)
    assert all(solutions.feedback_return(env, gains * rng.normal(1, 0.3, gains.shape)) < best for _ in range(10))
    first_action = np.sqrt(gains**2 @ env.start_std**2).max()
    assert times / 3 < env.bound / first_action < times * 3


@pytest.mark.parametrize("usual, rare", [(1, -100), (-1, 100)])
def test_a_gamble_s_usual_outcome_misleads(usual, rare):
    returns = simulate(envs.Gamble(usual, rare), lambda gamble: gamble, 2000)
    assert np.median(returns) == usual and returns.mean() * usual < -5


def test_overdrive_s_usual_outcome_misleads():
    best, fast = (simulate(envs.Overdrive(), lambda load, k=k: k * load ** (-4 / 3), 2000) for k in (1, 1.8))
    assert np.median(fast) > np.median(best) and fast.mean() < best.mean() - 5


def test_the_pit_beats_every_path_that_misses_the_goal():
    assert [simulate(envs.Pit(), lambda _, own=own: own, 1)[0] for own in range(4)] == [-30, -1, -30, -30]


def test_distractors_add_inputs_and_change_nothing_else():
    env = envs.Distractors(gym.make("Pendulum-v1"))
    plain = gym.make("Pendulum-v1")
    assert np.array_equal(env.reset(seed=0)[0][:3], plain.reset(seed=0)[0])
    assert env.step([1.0])[1] == plain.step([1.0])[1]
    added = np.array([env.observation(np.zeros(3))[3:] for _ in range(10_000)], float)
    assert added.std(0)[:8] == pytest.approx([*envs.Distractors.SIZES, 1e-6], rel=0.05)
    assert 2 <= added[:, 8].sum() <= 25

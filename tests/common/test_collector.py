import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_pbvf import PSSVF, PSVF, REINFORCE
from sb3_pbvf.common.exploration import Perturber
from sb3_pbvf.common.start_order import StartOrder
from tests.tasks import UNIT, Cue, small


class Lottery(gym.Env):
    """Counts its steps, and lasts 2 or 40 of them with equal chance. The short episodes terminate."""

    observation_space, action_space = spaces.Box(0, 40, (1,)), UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.np_random.choice([2, 40])
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, self.time == self.length == 2, self.time == 40, {}


def spy_on_segments(model):
    segments, store = [], model.store
    model.store = lambda segment: (segments.append(segment), store(segment))
    return segments


@pytest.mark.parametrize("algorithm", [PSSVF, PSVF])
def test_segments_tell_what_happened(algorithm):
    model = small(algorithm, make_vec_env(Lottery, 3, seed=0))
    # Without noise on the actions, each policy's own can be replayed.
    model.action_std = 0.0
    segments = spy_on_segments(model)
    model.learn(900)
    assert len({next(s for s in segments if s.env == env).policy.theta.tobytes() for env in range(3)}) == 3
    for segment in segments:
        assert np.array_equal(np.diff(segment.obs[:, 0]), segment.rewards)
        assert segment.terminated == (segment.done and segment.obs[-1, 0] == 2)
        assert segment.done or segment.obs[-1, 0] < 40
        replayed = np.tanh(model.policy.network.outputs(segment.policy, segment.obs[None, :-1])[0])
        np.testing.assert_allclose(segment.actions, replayed, atol=1e-5)
    model._collector.flush()
    assert sum(len(segment.rewards) for segment in segments) == 900


def test_pssvf_does_not_favour_short_episodes():
    """Of the first 8 episodes to finish in 16 environments, nearly all would be short."""
    lengths = []
    for seed in range(15):
        model = PSSVF("LinearPolicy", make_vec_env(Lottery, 16, seed=0), seed=100 * seed).learn(16 * 41)
        lengths += [episode.length for episode in model.memory.episodes[:8]]
    assert np.mean(np.array(lengths) == 40) == pytest.approx(0.5, abs=0.12)


def test_reinforce_batches_are_fair_and_wholly_on_policy():
    model = REINFORCE("LinearPolicy", make_vec_env(Lottery, 4, seed=0), n_episodes=6, seed=0)
    segments, lengths, estimate = spy_on_segments(model), [], model.gradient_estimates

    def checked(batch):
        current = model.policy.snapshot()
        on_policy = {s.actions.tobytes() for s in segments if all(map(np.array_equal, s.policy, current, strict=True))}
        assert len(batch) == 6
        assert all(own.actions.tobytes() in on_policy and own.obs[0, 0] == 0 for own in batch)
        lengths.extend(len(own.rewards) for own in batch)
        segments.clear()
        return estimate(batch)

    model.gradient_estimates = checked
    model.learn(12_000)
    assert len(lengths) > 250 and np.mean(np.array(lengths) == 40) == pytest.approx(0.5, abs=0.08)


def test_an_endless_episode_is_not_waited_for_forever():
    order = StartOrder(patience=3)
    assert [order.finish(n, n) for n in (2, 1, 3, 4, 0)] == [[], [], [], [1, 2, 3, 4], [0]]


@pytest.mark.parametrize("net_arch", [[], [8], [256, 256], [32] * 4])
def test_noise_moves_any_architecture_alike(net_arch):
    policy = PSSVF("MlpPolicy", Cue(spaces.Box(-1, 1, (6,))), policy_kwargs={"net_arch": net_arch}, seed=0).policy
    perturber, obs = Perturber(policy, True, np.random.default_rng(0)), np.random.default_rng(1).normal(size=(64, 6))
    for _ in range(10):
        perturber.calibrate(obs)
    noise, centre = perturber.noise(200, 0.2, mirrored=True), policy.snapshot()
    assert np.array_equal(noise[::2], -noise[1::2])
    outputs = policy.network.outputs(centre._replace(theta=centre.theta + noise), obs[None])
    assert np.sqrt(np.mean(outputs**2)) == pytest.approx(0.2, rel=0.3)

"""Judging and learning from what something else has logged."""

import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pbvf import PAVF, PSSVF, PSVF
from sb3_pbvf.td.logs import read_logs
from tests.contract.test_critic_uses import Rule
from tests.own.test_simulators import Clock
from tests.tasks import TD, Cue, Investment, skill, small


def logged(env, act, n_steps):
    """In D4RL's form."""
    rows, obs = [], env.reset(seed=0)[0]
    for _ in range(n_steps):
        following, reward, terminated, truncated, _ = env.step(action := np.float32(act(obs)))
        rows.append((obs, action, reward, following, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else following
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def at_random(seed=0):
    rng = np.random.default_rng(seed)
    return lambda obs: rng.uniform(-1, 1, 1)


def check_is_of_the_clock(data):
    obs, next_obs = data["obs"][:, 0], data["next_obs"][:, 0]
    going_on = ~data["terminated"]
    assert (data["rewards"] == obs + 1).all() and (next_obs == obs + 1)[going_on].all()
    assert set(obs[~going_on]) == {0, 2, 4, 6} and set(obs[data["first"]]) == {0}
    assert (obs[1:] == obs[:-1] + 1)[data["links"][:-1] > 0].all()


def test_the_usual_forms_of_arrays_agree():
    policy, data = small(PAVF, Clock()).policy, logged(Clock(), at_random(), 200)
    check_is_of_the_clock(expected := read_logs(data, policy))
    sb3 = {
        "obs": data["observations"].tolist(),
        "next_obs": data["next_observations"],
        "actions": data["actions"][:, 0],
    }
    sb3 |= {"rewards": data["rewards"][:, None], "dones": 1.0 * (data["terminals"] | data["timeouts"])}
    np.testing.assert_equal(read_logs(sb3 | {"timeouts": data["timeouts"], "infos/qpos": 0}, policy), expected)
    np.testing.assert_equal(read_logs({key: data[key] for key in data if key != "timeouts"}, policy), expected)
    check_is_of_the_clock(short := read_logs({key: data[key] for key in data if key != "next_observations"}, policy))
    assert 200 - data["timeouts"].sum() - len(short["rewards"]) in (0, 1)


@pytest.mark.parametrize("buffer_size", [1000, 150])
def test_an_sb3_buffer_and_its_pickle(buffer_size, tmp_path):
    def make():
        return gym.wrappers.RescaleAction(Clock(), np.float32(10), np.float32(30))

    agent = SAC("MlpPolicy", make_vec_env(make, 2), learning_starts=999, buffer_size=buffer_size, seed=0).learn(200)
    agent.save_replay_buffer(tmp_path / "buffer")
    stored = [
        small(PAVF, make()).learn_offline(own, 1).replay_buffer.export()
        for own in (agent.replay_buffer, tmp_path / "buffer")
    ]
    np.testing.assert_equal(*stored)
    check_is_of_the_clock(stored[0])
    scaled = agent.replay_buffer.actions[: agent.replay_buffer.size()].ravel()
    np.testing.assert_allclose(np.sort(stored[0]["actions"].ravel()), np.sort(scaled), atol=1e-5)


def test_logs_are_read_through_the_models_vec_normalize():
    env, data = VecNormalize(make_vec_env(Clock, 1)), logged(Clock(), at_random(), 50)
    with pytest.raises(ValueError, match="no statistics yet"):
        small(PAVF, env).learn_offline(data)
    env.obs_rms.update(np.tile([[1.0], [5.0]], (200, 1)))
    stored = small(PAVF, env).learn_offline(data, 1).replay_buffer.export()
    np.testing.assert_allclose(stored["obs"], (data["observations"] - 3) / 2, atol=1e-4)
    going_on = ~data["terminals"]
    np.testing.assert_allclose(stored["next_obs"][going_on], (data["next_observations"][going_on] - 3) / 2, atol=1e-4)
    np.testing.assert_array_equal(stored["rewards"], data["rewards"])


def test_a_minari_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    import minari
    from minari.data_collector import EpisodeBuffer

    episodes = [
        EpisodeBuffer(
            observations=np.arange(n + 1, dtype=np.float32)[:, None], actions=np.zeros((n, 1), np.float32),
            rewards=np.arange(1, n + 1), terminations=(np.arange(n) == n - 1) & (n % 2 == 1),
            truncations=(np.arange(n) == n - 1) & (n % 2 == 0),
        )
        for n in range(1, 8)
    ]  # fmt: skip
    own_spaces = {"observation_space": Clock.observation_space, "action_space": Clock.action_space}
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("clock-v0", episodes, **own_spaces)
    data = small(PAVF, Clock()).learn_offline(minari.load_dataset("clock-v0"), 1).replay_buffer.export()
    check_is_of_the_clock(data)
    assert len(data["rewards"]) == 28 and data["first"].sum() == 7


class Investor(Rule):
    def predict(self, obs, deterministic):
        return self.gain * obs[..., :1], None


@pytest.mark.parametrize("algorithm", TD)
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_one_fit_values_any_agent_and_beats_the_data(algorithm):
    model = small(algorithm, Investment(), gamma=0.9).learn_offline(logged(Investment(), at_random(), 1500), 600)
    gains = np.array([-0.8, -0.3, 0.2, 0.9])
    values, stds = model.estimate_value([Investor(gain) for gain in gains], return_std=True)
    exact = gains * (0.9 - 0.5) / (1 - 0.9)
    np.testing.assert_allclose(values, exact, atol=0.4)
    assert (stds < 1).all() and (np.abs(values - exact) < 3 * stds).all()
    assert model.predict(np.float32([1, 0]), deterministic=True)[0] > 0.5


def test_the_policy_stays_where_the_data_vouches_for_it():
    """The best gain is 1, and the data's actions lie within 0.1 of a gain of 0.2."""
    noise = at_random()
    model = small(PAVF).learn_offline(logged(Cue(), lambda obs: 0.2 * obs + 0.1 * noise(obs), 500), 400)
    assert 0.22 < model.predict(np.float32([1]))[0] < 0.32


def test_discrete_actions_from_dqn():
    env = Cue(spaces.Discrete(2), spaces.Discrete(2))
    agent = DQN("MlpPolicy", env, learning_starts=999, buffer_size=500, seed=0).learn(400)
    assert skill(small(PSVF, env).learn_offline(agent.replay_buffer, 150), env) == 1


def test_pssvf_learns_from_agents_and_their_returns():
    agents = [*map(Rule, (-0.8, -0.5, -0.2, 0.1, 0.3, 0.5)), PPO("MlpPolicy", Cue(), seed=0), small(PSSVF)]
    pairs = [(agent, 5 + 5 * getattr(agent, "gain", 0)) for agent in agents]
    model = small(PSSVF).learn_offline(pairs)
    assert skill(model) > 0.7 and (np.diff(model.estimate_value(list(map(Rule, (-0.6, 0, 0.4))))) > 0).all()
    for data, cause in ([*pairs, (agents[0], np.nan)], "return"), ([*pairs, agents[0]], "pair"):
        with pytest.raises(ValueError, match=cause):
            model.learn_offline(data)


def test_bad_logs_are_named_and_change_nothing(tmp_path):
    data, model = logged(Cue(), at_random(), 30), small(PAVF)
    (tmp_path / "text.pkl").write_text("observations,actions")
    np.savez(tmp_path / "objects.npz", **data, infos=np.array([{}]))
    np.savez(tmp_path / "cut.npz", **data)
    os.truncate(tmp_path / "cut.npz", 200)
    for given, cause in (
        (data | {"rewards": np.full(30, np.nan)}, "NaN.*rewards"),
        (data | {"observations": np.full((30, 1), np.inf)}, "NaN.*observations"),
        (data | {"observations": np.zeros((30, 2))}, "`observations` are not from"),
        (data | {"actions": 5 * data["actions"]}, "outside the action space"),
        (data | {"actions": data["actions"][1:]}, "`actions` has the shape"),
        ({key: data[key] for key in data if key != "terminals"}, "no `terminals`"),
        (SAC("MlpPolicy", "Pendulum-v1", buffer_size=9).replay_buffer, "action space"),
        (SAC("MlpPolicy", Cue(), buffer_size=9).replay_buffer, "no transition"),
        (tmp_path / "text.pkl", "text.pkl is not a saved buffer"),
        (tmp_path / "objects.npz", "objects.npz is not a saved buffer"),
        (tmp_path / "cut.npz", "cut.npz is not a saved buffer"),
        ([1, 2], "must be a replay buffer"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.learn_offline(given)
    assert not model.replay_buffer.size() and not model.policy.normalizer.count
    with pytest.raises(ValueError, match="need the successor critic"):
        small(PAVF, critic_type="neural").learn_offline(data)

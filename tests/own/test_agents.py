"""``from_model``: a new model starts by acting exactly as a trained agent does."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_pbvf import PAVF, PSSVF, PSVF, REINFORCE, StochasticPAVF
from tests.own.test_modules import Law
from tests.tasks import BUDGET, UNIT, Cue, skill, small, theta

WIDE, IMAGE = spaces.Box(np.float32([-3, 10]), np.float32([1, 20])), spaces.Box(0, 255, (36, 36, 1), np.uint8)
MIXED = spaces.Dict({"box": WIDE, "choice": spaces.Discrete(3)})
OFF_POLICY = {"buffer_size": 10}


def shaken(model):
    """Random weights stand for trained ones."""
    for weight in model.policy.parameters():
        weight.data += th.randn_like(weight) * 0.5 / (weight[0].numel() if weight.dim() > 1 else weight.numel()) ** 0.5
    return model


def batch(space, n=40):
    space.seed(0)
    rows = [space.sample() for _ in range(n)]
    return (
        {key: np.array([row[key] for row in rows]) for key in space}
        if isinstance(space, spaces.Dict)
        else np.array(rows)
    )


def check_acts_alike(new, old, space, normalise=lambda obs: obs):
    obs = batch(space)
    expected = old.predict(normalise(obs), deterministic=True)[0]
    np.testing.assert_allclose(new.predict(obs, deterministic=True)[0], expected, atol=2e-4)
    assert np.ptp(expected)


@pytest.mark.parametrize(
    "cls, policy, env, kwargs",
    [
        (PPO, "MlpPolicy", Cue(WIDE, WIDE), {}),
        (PPO, "MlpPolicy", Cue(WIDE, WIDE), {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (PPO, "MlpPolicy", Cue(spaces.Discrete(5), spaces.MultiDiscrete([2, 4])), {}),
        (PPO, "MultiInputPolicy", Cue(MIXED, spaces.MultiBinary(3)), {"policy_kwargs": {"net_arch": []}}),
        (A2C, "CnnPolicy", Cue(IMAGE, UNIT), {"policy_kwargs": {"share_features_extractor": False}}),
        (A2C, "MultiInputPolicy", Cue(spaces.Dict({"image": IMAGE, "box": UNIT}), WIDE), {}),
        (SAC, "MlpPolicy", Cue(UNIT, WIDE), OFF_POLICY),
        (TD3, "MultiInputPolicy", Cue(MIXED, WIDE), OFF_POLICY),
        (DDPG, "MlpPolicy", Cue(UNIT, WIDE), OFF_POLICY),
        (DQN, "MlpPolicy", Cue(spaces.Box(-9, 9, (3,)), spaces.Discrete(4)), OFF_POLICY),
        (ARS, "LinearPolicy", Cue(WIDE, WIDE), {}),
        (ARS, "MlpPolicy", Cue(UNIT, WIDE), {}),
        (PSSVF, "CnnPolicy", Cue(IMAGE, WIDE), {}),
        (REINFORCE, "MlpPolicy", Cue(UNIT, WIDE), {"policy_kwargs": {"distribution": "state_dependent"}}),
        (PSVF, "MlpPolicy", Cue(UNIT, spaces.MultiDiscrete([2, 3])), {}),
        (PSSVF, Law(), Cue(), {}),
    ],
)
def test_every_agent_is_carried_over(cls, policy, env, kwargs):
    agent = shaken(cls(policy, env, seed=0, device="cpu", **kwargs))
    for algorithm in PSSVF, REINFORCE:
        check_acts_alike(algorithm.from_model(agent, env, seed=1), agent, env.observation_space)


def test_the_actions_outlast_new_statistics_and_a_checkpoint(algorithm):
    agent = shaken(PPO("MlpPolicy", Cue(WIDE), seed=0, device="cpu"))
    model = algorithm.from_model(agent, learning_rate=0.0).learn(300)
    model.save(file := io.BytesIO())
    check_acts_alike(algorithm.load(file), agent, WIDE)
    if model.policy.action_dist.stochastic:
        assert theta(model)[-1] == agent.policy.log_std.item()


@pytest.mark.parametrize("space, keys, clip_obs", [(WIDE, None, 10), (WIDE, None, 0.5), (MIXED, ["box"], 1.0)])
def test_a_vec_normalize_is_taken_over(space, keys, clip_obs, tmp_path):
    env = Cue(space, spaces.Box(-9, 9, (1,)))
    wrapper = VecNormalize(
        make_vec_env(lambda: Cue(space, env.action_space), seed=0), clip_obs=clip_obs, norm_obs_keys=keys
    )
    agent = shaken(A2C("MultiInputPolicy" if keys else "MlpPolicy", wrapper, seed=1, device="cpu").learn(50))
    check_acts_alike(PSSVF.from_model(agent), agent, space)
    agent.save(tmp_path / "agent")
    wrapper.save(tmp_path / "statistics.pkl")
    loaded = A2C.load(tmp_path / "agent")
    with pytest.raises(ValueError, match="trained under a VecNormalize"):
        PSSVF.from_model(loaded, env)
    for model in PSSVF.from_model(agent, env), PSSVF.from_model(loaded, env, tmp_path / "statistics.pkl"):
        model.learning_rate = 0.0
        model.learn(300).save(file := io.BytesIO())
        check_acts_alike(PSSVF.load(file), agent, space, wrapper.normalize_obs)
    # The critic sees the agent through its wrapper too.
    assert np.ptp(model.estimate_value([model, agent])) < 1e-2


@pytest.mark.parametrize("algorithm", [PSSVF, PAVF])
def test_fine_tuning_improves_a_half_trained_agent(algorithm):
    agent = PPO("MlpPolicy", Cue(), seed=0, policy_kwargs={"net_arch": []}, device="cpu")
    agent.policy.action_net.weight.data.fill_(0.4)
    small_critic = {"critic_kwargs": {"net_arch": [16], "horizon": 1}, "batch_size": 32, "learning_rate": 5e-3}
    model = algorithm.from_model(agent, Cue(), seed=0, **small_critic if algorithm is PAVF else {})
    assert skill(model) == pytest.approx(0.7) and skill(model.learn(BUDGET[PSSVF])) > 0.85


def test_a_large_agent_s_checkpoint_stays_small():
    agent = SAC("MlpPolicy", env := gym.wrappers.TimeLimit(Cue(), 1), buffer_size=10, seed=0, device="cpu")
    PSSVF.from_model(agent, env, seed=0, n_episodes=150).learn(150).save(file := io.BytesIO())
    assert 10e6 < file.tell() < 20e6 and PSSVF.load(file, env).learn(10).num_timesteps == 10


class Doubling(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 2 * super()._predict(observation, deterministic)


def test_what_cannot_be_carried_over_is_named():
    normalised, choices = shaken(PPO("MlpPolicy", Cue())), Cue(action_space=spaces.Discrete(2))
    normalised.policy.mlp_extractor.policy_net.insert(1, th.nn.LayerNorm(64))
    stacked = PPO("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env(Cue)), 2))
    under_wrapper = A2C("MlpPolicy", VecNormalize(make_vec_env(Cue))).learn(10)
    for agent, kwargs, cause in (
        (normalised, {}, "LayerNorm"),
        (RecurrentPPO("MlpLstmPolicy", Cue()), {}, "LSTM"),
        (QRDQN("MlpPolicy", choices, **OFF_POLICY), {}, "QRDQNPolicy"),
        (SAC("MlpPolicy", Cue(), use_sde=True, **OFF_POLICY), {}, "clip_mean"),
        (shaken(PPO(Doubling, Cue())), {}, "Doubling"),
        (small(StochasticPAVF, policy_kwargs={"distribution": "mixture"}), {}, "mixture"),
        (stacked, {"env": Cue(spaces.Box(-1, 1, (2,)))}, "beneath other wrappers"),
        (under_wrapper, {"env": VecNormalize(make_vec_env(Cue))}, "agent's statistics"),
        (PPO("MlpPolicy", Cue()), {"env": Cue(WIDE)}, "observation_space"),
        (PPO("MlpPolicy", Cue()), {"policy_kwargs": {"net_arch": [8]}}, "Unknown key 'net_arch'"),
        ("agent.zip", {}, "takes a model"),
    ):
        with pytest.raises(ValueError, match=cause):
            PSSVF.from_model(agent, **kwargs)
    with pytest.raises(ValueError, match="PAVF cannot take"):
        PAVF.from_model(PPO("MlpPolicy", choices))

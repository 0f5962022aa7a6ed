import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_pbvf import PAVF, PSSVF, REINFORCE
from tests.tasks import Cue, small, theta


class Poisoned(gym.Wrapper):
    def __init__(self, what, at, value):
        super().__init__(Cue())
        self.what, self.at, self.value = what, at, value

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if self.unwrapped.n_steps == self.at:
            obs, reward = (obs * self.value, reward) if self.what == "observation" else (obs, self.value)
        return obs, reward, *rest


# A policy acts on an infinite observation before its segment is checked, and ReLU lets it through.
@pytest.mark.filterwarnings("ignore:invalid value encountered in dot")
@pytest.mark.parametrize("what", ["reward", "observation"])
@pytest.mark.parametrize("at, value", [(213, np.nan), (220, np.inf), (213, np.inf), (305, np.nan)])
@pytest.mark.slow_with("PSVF")
def test_non_finite_input_is_named_and_harms_nothing(algorithm, what, at, value):
    model = small(algorithm, Poisoned(what, at, value))
    with pytest.raises(ValueError, match=f"NaN or infinity in an? {what}"):
        model.learn(305)
    assert all(value.isfinite().all() for value in model.policy.state_dict().values())
    assert np.isfinite(theta(model.learn(300))).all()


@pytest.mark.parametrize("name", ["learning_rate", "critic_learning_rate"])
def test_divergence_is_named_and_undone(algorithm, name):
    neural = {PSSVF: {"critic_type": "neural"}, REINFORCE: {"baseline": "value"}}.get(algorithm, {})
    model = small(algorithm, **{name: 1e30}, **(neural if name != "learning_rate" else {}))
    with pytest.raises(ValueError, match="diverged"):
        model.learn(1000)
    for name, state in model.get_parameters().items():
        assert "optimizer" in name or all(th.isfinite(value).all() for value in state.values())


def test_every_argument_refuses_nonsense(algorithm):
    free = {"policy", "env", "tensorboard_log", "verbose", "device", "_init_setup_model"}
    for name in inspect.signature(algorithm).parameters.keys() - free:
        for value in "nonsense", float("nan"), *[-5] * (name != "alive_bonus_offset"):
            with pytest.raises(ValueError, match=name):
                algorithm("MlpPolicy", Cue(), **{name: value})


@pytest.mark.parametrize(
    "policy_kwargs, cause",
    [
        ({"net_arc": [8]}, "Did you mean 'net_arch'"),
        ({"net_arch": 8}, "list of layer widths"),
        ({"net_arch": {"policy": [8]}}, "It takes pi, vf, qf"),
        ({"net_arch": [0]}, "net_arch"),
        ({"distribution": "beta"}, "distribution"),
        ({"activation_fn": th.nn.PReLU}, "activation_fn"),
        ({"activation_fn": "relu"}, "activation_fn"),
        ({"net_arch": [10**6, 10**6]}, r"would need [\d.]+ GB.*net_arch"),
    ],
)
def test_bad_policy_kwargs(algorithm, policy_kwargs, cause):
    with pytest.raises(ValueError, match=cause):
        small(algorithm, policy_kwargs=policy_kwargs)


def test_too_much_memory_is_refused_at_once(algorithm):
    name = "n_episodes" if algorithm is REINFORCE else "buffer_size"
    with pytest.raises(ValueError, match=rf"would need [\d.]+ GB.*{name}"):
        small(algorithm, policy_kwargs={"net_arch": [1000, 1000]}, **{name: 10**7})


def test_unsupported_spaces_and_policies(algorithm):
    with pytest.raises(AssertionError, match="only supports"):
        small(
            algorithm,
            Cue(action_space=spaces.Discrete(2) if algorithm is PAVF else spaces.Dict({"a": spaces.Discrete(2)})),
        )
    with pytest.raises(ValueError, match="Unsupported observation space"):
        small(algorithm, Cue(spaces.Tuple([spaces.Discrete(2)])))
    with pytest.raises(ValueError, match="too small"):
        small(algorithm, Cue(spaces.Box(0, 255, (3, 8, 8), np.uint8)), "CnnPolicy")
    with pytest.raises(ValueError, match="ThetaPolicy"):
        algorithm(PPO.policy_aliases["MlpPolicy"], Cue())


def test_bad_calls(algorithm):
    model = small(algorithm, learning_rate=lambda left: 0.01 if left == 1 else -1)
    for kwargs, cause in (
        ({"total_timesteps": -1}, "total_timesteps"),
        ({"log_interval": 0}, "log_interval"),
        ({}, "learning_rate"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.learn(**kwargs)
    for obs, cause in (Cue().reset(), "tuple"), (np.zeros(3), "shape"), (np.array([np.nan]), "NaN"):
        with pytest.raises(ValueError, match=cause):
            model.predict(obs)
    with pytest.raises(ValueError, match="outside the observation space"):
        small(algorithm, Cue(spaces.Discrete(2, start=1))).predict(0)

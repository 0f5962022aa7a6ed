import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_pbvf import PAVF, PSSVF, REINFORCE, CnnPolicy, MlpPolicy, MultiInputPolicy
from tests.tasks import BUDGET, TD, UNIT, Cue, skill, small, theta

IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
OBSERVATIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([[2, 3]], start=[[4, 0]]),
    "multi-binary": spaces.MultiBinary((2, 2)),
    "dict": spaces.Dict({"box": spaces.Box(0, 5, (2, 1)), "choice": spaces.Discrete(2, start=3)}),
    "bool": spaces.Box(0, 1, (2,), bool),
    "dict of all": spaces.Dict(
        bool=spaces.Box(0, 1, (1,), bool),
        integer=spaces.Box(-3, 9, (1,), np.int64),
        binary=spaces.MultiBinary(2),
        choice=spaces.Discrete(2),
    ),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=5),
    "multi-discrete": spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]]),
    "multi-binary": spaces.MultiBinary(2),
    "lopsided": spaces.Box(np.float32([[0.1, 7.0, -30.3]]), np.float32([[20.7, 7.0, -0.7]])),
    "symmetric": spaces.Box(-0.3, 0.3, (2,)),
    "float64": spaces.Box(-0.1, 0.7, (1,), np.float64),
    "integer": spaces.Box(-2, 3, (2,), np.int32),
    "bool": spaces.Box(0, 1, (1,), bool),
}


class Glance(BaseFeaturesExtractor):
    """With the modules whose training mode would make a policy more than its theta."""

    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = th.nn.Sequential(
            th.nn.Conv2d(1, 2, 4, 4), th.nn.BatchNorm2d(2), th.nn.Dropout(), th.nn.Tanh(), th.nn.Flatten()
        )

    def forward(self, images):
        return self.layers(images)


@pytest.mark.parametrize("name", OBSERVATIONS)
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_learns_from_observations(algorithm, name):
    env = Cue(OBSERVATIONS[name])
    policy = "MultiInputPolicy" if name.startswith("dict") else "LinearPolicy"
    model = small(algorithm, env, policy, **{"learning_rate": 0.02} if algorithm in TD else {})
    assert skill(model.learn(max(BUDGET[algorithm], 1500)), env) > 0.8


@pytest.mark.parametrize("name", ACTIONS)
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_learns_actions_and_sends_only_members(algorithm, name):
    env = Cue(action_space=ACTIONS[name])
    if algorithm is PAVF and not isinstance(env.action_space, spaces.Box):
        with pytest.raises(AssertionError, match="only supports"):
            small(algorithm, env)
        return
    model = small(algorithm, env).learn(BUDGET[algorithm])
    assert skill(model, env) > 0.8
    sampled = model.predict(np.zeros((50, 1)))[0]
    assert sampled.dtype == env.action_space.dtype and all(map(env.action_space.contains, sampled))


@pytest.mark.slow_with("REINFORCE", "PSSVF", "PSVF", "StochasticPAVF")
def test_learns_from_images(algorithm):
    env, kwargs = Cue(IMAGE), {"batch_size": 16, "n_probes": 4} if algorithm in TD else {}
    model = small(algorithm, env, "CnnPolicy", **kwargs)
    model.learning_rate = algorithm("MlpPolicy", Cue()).learning_rate
    assert skill(model.learn(3000 if algorithm is PSSVF else 2000), env) > 0.8


@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_custom_extractor_is_trained_and_saved(algorithm):
    env = Cue(spaces.Box(0, 255, (1, 8, 8), np.uint8))
    model = small(algorithm, env, "CnnPolicy", policy_kwargs={"features_extractor_class": Glance})
    before = theta(model)[:32]
    assert skill(model.learn(BUDGET[algorithm]), env) > 0.8
    assert (theta(model)[:32] != before).all()
    model.save(file := io.BytesIO())
    assert skill(algorithm.load(file), env) == skill(model, env)


def test_dict_with_an_image(algorithm):
    env = Cue(spaces.Dict({"image": IMAGE, "vector": UNIT}))
    kwargs = {"batch_size": 16, "n_probes": 4} if algorithm in TD else {}
    model = small(algorithm, env, "MultiInputPolicy", **kwargs).learn(200 if algorithm in TD else 700)
    assert skill(model, env) > 0.5 and model.policy.network.extractor is not None


def test_auto_policy(algorithm):
    tiny, mixed = spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.Dict({"image": IMAGE})
    for space, expected in (UNIT, MlpPolicy), (tiny, MlpPolicy), (IMAGE, CnnPolicy), (mixed, MultiInputPolicy):
        assert type(small(algorithm, Cue(space), "auto").policy) is expected


@pytest.mark.parametrize(
    "kwargs",
    [
        {"reward_scale": 1e-4},
        {"reward_scale": 1e4},
        {"observation_space": spaces.Box(1e9 - 1, 1e9 + 1, (1,), np.float64)},
    ],
    ids=["small rewards", "large rewards", "offset"],
)
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_units_do_not_matter(algorithm, kwargs):
    clean, env = skill(small(algorithm).learn(600)), Cue(**kwargs)
    assert clean > 0.55
    assert skill(small(algorithm, env).learn(600), env) == pytest.approx(clean, abs=0.03)


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
def test_cuda_trains_and_checkpoints_move(algorithm):
    model = small(algorithm, device="cuda").learn(BUDGET[algorithm])
    assert model.policy.theta.is_cuda and skill(model) > 0.85
    for device in "cpu", "cuda":
        model.save(file := io.BytesIO())
        model = algorithm.load(file, Cue(), device=device).learn(200)
        assert model.policy.device.type == device and skill(model) > 0.85
    if algorithm is not REINFORCE:
        values, stds = model.estimate_value([model, small(algorithm)], return_std=True)
        assert values[0] > values[1] and stds.all() and skill(model.zero_shot(n_steps=100)) > 0.75
        assert skill(model.learn_offline(n_steps=50)) > 0.75


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
def test_cuda_with_images_choices_modules_and_agents(algorithm):
    image, choices = spaces.Box(0, 255, (1, 36, 36), np.uint8), UNIT if algorithm is PAVF else spaces.Discrete(2)
    models = [small(algorithm, Cue(space, choices), "auto", device="cuda") for space in (image, spaces.Discrete(2))]
    models += [small(algorithm, policy=th.nn.Linear(1, 1), device="cuda")]
    models += [algorithm.from_model(small(PSSVF, device="cuda").learn(300), device="cuda")]
    for model in models:
        before = theta(model)
        assert model.learn(600)._n_updates and model.policy.theta.is_cuda and np.isfinite(theta(model)).all()
        assert model is models[-1] or model is models[-2] or not np.array_equal(theta(model), before)
        assert not any(weight.is_cuda for weight in model.policy.to_module().parameters())


class Shifted(BaseFeaturesExtractor):
    """With a buffer and no parameters. It notes where its input is, and then leaves that device."""

    def __init__(self, space):
        super().__init__(space, 1)
        self.register_buffer("shift", th.ones(1))

    def forward(self, obs):
        self.seen = obs.device.type
        return th.zeros(len(obs), 1)


def test_an_extractor_with_only_buffers_gets_its_input_on_their_device(algorithm):
    policy = small(algorithm, policy_kwargs={"features_extractor_class": Shifted}).policy
    policy.network.extractor.to("meta")
    policy.predict(np.zeros(1))
    assert policy.network.extractor.seen == "meta"


def test_integer_actions_share_the_range_equally():
    action_dist = MlpPolicy(UNIT, spaces.Box(-1, 2, (1,), np.int64)).action_dist
    actions = action_dist.to_env(np.linspace(-1, 1, 400)[:, None])
    assert np.unique(actions, return_counts=True)[1].tolist() == [100] * 4


def test_auto_device_keeps_small_policies_on_the_cpu(algorithm, monkeypatch):
    monkeypatch.setattr("stable_baselines3.common.base_class.get_device", lambda _: th.device("cuda"))
    assert small(algorithm).policy.device.type == "cpu"

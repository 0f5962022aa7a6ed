"""A user's own module as the policy."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pbvf import PAVF, PSSVF, REINFORCE, EpisodeWorkers, export_program
from sb3_pbvf.envs import Oven
from tests.tasks import BUDGET, UNIT, Cue, cues, extreme, mean_return, skill, small, theta

OBS = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]


class Law(nn.Module):
    """Any function of the observations and of parameters by name."""

    def __init__(self, function=lambda self, obs: self.gain * obs, **values):
        super().__init__()
        self.function = function
        for name, value in (values or {"gain": 0.1}).items():
            setattr(self, name, nn.Parameter(th.tensor(value)))

    def forward(self, obs):
        return self.function(self, obs)


def pi_law(self, obs):
    return -self.kp * (obs[:, :1] - 350) - self.ki * obs[:, 2:]


def test_gains_of_unlike_sizes_are_both_tuned_and_the_original_is_left_alone():
    model = PSSVF(pid := Law(pi_law, kp=50.0, ki=0.2), Oven(), seed=0)
    obs = np.float32([[351, 7, 10]])
    assert theta(model).tolist() == pytest.approx([50, 0.2]) and model.predict(obs)[0] == pytest.approx(-52)
    before, tuned = mean_return(model, Oven(), 20), model.learn(6000).policy.to_module()
    assert type(tuned) is Law and tuned.kp > 100 and tuned.ki > 0.3 and mean_return(model, Oven(), 20) > 0.7 * before
    assert tuned(th.tensor(obs)).item() == pytest.approx(model.predict(obs)[0].item(), rel=1e-5)
    assert (pid.kp.item(), pid.training, pid.kp.grad) == (50, True, None)


def test_a_differentiable_module_learns_saves_and_exports(algorithm):
    module = Law(lambda self, obs: self.large * obs / 1000 + self.small * 1000, large=100.0, small=2e-4)
    model = small(algorithm, policy=module, learning_rate=0.1 if algorithm is PSSVF else 0.02)
    model.learn(BUDGET[algorithm] if algorithm in (PSSVF, REINFORCE) else 1000).save(file := io.BytesIO())
    loaded, actions = algorithm.load(file, Cue()), model.predict(OBS, deterministic=True)[0]
    assert skill(model) > 0.85 and np.array_equal(loaded.predict(OBS, deterministic=True)[0], actions)
    th.testing.assert_close(loaded.get_parameters(), model.get_parameters(), rtol=0, atol=0)
    assert np.array_equal(*(theta(own.learn(100)) for own in (copy.deepcopy(loaded), loaded)))
    if algorithm in (PSSVF, PAVF):
        good, bad = model.estimate_value([theta(model), [100, 2e-4]])
        assert good > bad
    if algorithm is PSSVF:
        np.testing.assert_allclose(export_program(model).module()(th.tensor(OBS)), actions, atol=1e-6)


ROUGH = {
    "threshold": (lambda self, obs: th.where(obs > self.gain, 1.0, -1.0), 1.2),
    "numpy": (lambda self, obs: self.gain.detach().numpy() * obs.numpy(), 0.1),
    "python": (lambda self, obs: th.tensor([[float(self.gain) * float(own)] for own in obs]), 0.1),
    "large": (lambda self, obs: (self.gain.mean() * obs * 50).round() / 50, [0.1] * 300),
}


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("kind", ROUGH)
def test_a_module_needs_no_gradient(kind):
    module = Law(ROUGH[kind][0], gain=ROUGH[kind][1])
    model = PSSVF(module, Cue(), seed=0)
    assert skill(model) < 0.6 and skill(model.learn(2500)) > 0.75
    with pytest.raises(ValueError, match=r"differentiable module.*gain"):
        PAVF(module, Cue())


def test_differences_give_the_gradient_of_a_linear_law():
    network = PSSVF(Law(lambda self, obs: (self.a * obs + self.b).detach(), a=0.3, b=-0.1), Cue()).policy.network
    gradient = network.differences(th.tensor([0.3, -0.1]), th.tensor([[1.0], [-0.5]]), th.tensor([[2.0], [3.0]]))
    assert gradient.tolist() == pytest.approx([2 - 1.5, 5], rel=1e-4)


def test_scales_follow_the_effect_on_the_actions_unless_they_are_given():
    module = Law(lambda self, obs: self.a * obs * 100 + self.b * obs / 100 + self.c * obs, a=0.0, b=5.0, c=0.1)
    for scales, expected in (
        ({}, [1e-2, 100, 1]),
        ({"a": 1, "c": 100}, [1e-2, 100, 1]),
        ({"a": 1, "b": 1, "c": 1}, [1] * 3),
    ):
        policy = PSSVF(module, Cue(), policy_kwargs={"scales": scales}).policy
        policy.observe(np.float32([[1], [-1]]))
        found = policy.network.fan_in_scale()
        np.testing.assert_allclose(found / found[2], expected, rtol=1e-2)


def test_discrete_spaces_arrive_and_leave_as_integers():
    env = Cue(spaces.Dict({"cue": spaces.Discrete(2, start=3), "box": UNIT}), spaces.Discrete(2, start=5))

    def law(self, obs):
        assert obs["cue"].dtype == th.int64 and obs["box"].dtype == th.float32
        return 5 + (obs["cue"] > self.gain).long()

    model = PSSVF(Law(law, gain=2.5), env, seed=0)
    assert skill(model, env) == 0.5 and skill(model.learn(1500), env) == 1


@pytest.mark.parametrize("algorithm", [PSSVF, PAVF])
def test_the_module_never_sees_a_value_beyond_its_bounds(algorithm):
    def law(self, obs):
        assert 0 <= self.gain <= 0.5
        return self.gain * obs + self.bias

    model = small(algorithm, policy=Law(law, gain=0.0, bias=0.3), policy_kwargs={"bounds": {"gain": (0, 0.5)}})
    assert 0.4 < theta(model.learn(2000 if algorithm is PSSVF else 1200))[0] <= 0.5


def test_many_environments_workers_and_the_preset():
    assert PSSVF.paper(Law(), Cue(), seed=0).learn(50)._n_updates
    assert skill(PSSVF(Law(), cues(8), seed=0).learn(4000)) > 0.85
    model = PSSVF(Law(), Cue(), seed=0)
    with ThreadPoolExecutor(1) as executor:
        model.set_workers(EpisodeWorkers(Cue, 1, executor))
        assert skill(model.learn(2000)) > 0.85


class Counting(nn.Linear):
    n_calls = 0

    def forward(self, obs):
        self.n_calls += 1
        return super().forward(obs) + self.n_calls


@pytest.mark.parametrize(
    "module, policy_kwargs, cause",
    [
        (Law(lambda self, obs: self.gain * obs[:, 0]), {}, r"shape \(23, 1\), not \(23,\)"),
        (Law(lambda self, obs: [self.gain]), {}, "tensor of actions"),
        (Law(lambda self, obs: self.gain * obs * th.nan), {}, "NaN"),
        (Law(lambda self, obs: self.gain * obs - obs.mean() + 1 / len(obs)), {}, "rest of the batch"),
        (Counting(1, 1), {}, "keep no state"),
        (nn.Linear(3, 1), {}, "cannot take a batch"),
        (nn.Tanh(), {}, "no trainable parameters"),
        (Law, {}, "an instance"),
        (Law(gain=th.nan), {}, "NaN"),
        (Law(), {"bounds": {"gain": (1, None)}}, "bounds of 'gain'.*exclude its present value 0.1"),
        (Law(), {"bounds": {"gain": 1}}, "must be a pair"),
        (Law(), {"bounds": {"gian": (0, 1)}}, "Did you mean 'gain'"),
        (Law(), {"scales": {"gain": 0}}, "scale of 'gain' must be positive"),
        (Law(), {"scales": {"gain": [1, 2]}}, "arrays of its shape"),
        (Law(), {"net_arch": [8]}, "Unknown key 'net_arch'"),
    ],
)
def test_mistakes_are_named(module, policy_kwargs, cause):
    with pytest.raises(ValueError, match=cause):
        PSSVF(module, Cue(), policy_kwargs=policy_kwargs)


@pytest.mark.parametrize(
    "observation_space, action_space, policy_kwargs",
    [
        (spaces.Box(1e6, 1e6 + 1, (2,), np.float64), spaces.Box(2, 9, (2,)), {}),
        (spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3]), {}),
        (spaces.Dict({"a": UNIT, "b": spaces.MultiBinary(2)}), UNIT, {"distribution": "mixture"}),
        (UNIT, spaces.Box(-3, 1, (2,)), {"distribution": "state_dependent", "squash_output": False}),
        (spaces.Box(0, 255, (1, 36, 36), np.uint8), spaces.Discrete(3), {}),
    ],
)
def test_our_own_policies_become_plain_modules(observation_space, action_space, policy_kwargs):
    env = Cue(observation_space, action_space)
    policy = PSSVF("auto", env, seed=0, policy_kwargs=policy_kwargs).policy
    env.observation_space.seed(0)
    samples = [extreme(observation_space, 0), *(env.observation_space.sample() for _ in range(19))]
    flat_obs = np.array([policy.layout.flatten_one(own) for own in samples])
    policy.observe(flat_obs)
    policy.theta.data += 0.1 * th.randn(policy.network.size)
    obs = policy.layout.unflatten(flat_obs)
    tensors = {key: th.tensor(own) for key, own in obs.items()} if isinstance(obs, dict) else th.tensor(obs)
    expected = policy.predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(policy.to_module()(tensors).detach(), expected, atol=1e-4)


def test_a_linear_policy_s_gains_read_in_physical_units():
    model = PSSVF("LinearPolicy", Oven(), seed=0).learn(300)
    model.policy.load_from_vector([-0.03, 0.01, -0.02, 0])
    model.policy.normalizer.mean[:] = th.tensor([350, 0, 0])
    (layer,) = model.policy.to_module().layers
    at_rest, warmer = (model.predict(np.float32([350 + error, 0, 0]))[0].item() for error in (0, 0.1))
    assert layer.weight[0, 0].item() == pytest.approx((warmer - at_rest) / 0.1, rel=0.02) and warmer != at_rest

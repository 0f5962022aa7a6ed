"""Users' own critics and encodings train, save and load."""

import copy
import io

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_pbvf import PSSVF, Encoding, EpisodeCritic, ProbingEncoding, TransitionCritic
from tests.tasks import BUDGET, TD, Cue, skill, small, theta

pytestmark = pytest.mark.parametrize("algorithm", [PSSVF, *TD])


class OfEpisodes(EpisodeCritic):
    def __init__(self, *args, width):
        super().__init__(*args)
        self.layers = nn.Sequential(nn.Linear(self.encoding.size, width), nn.SiLU(), nn.Linear(width, self.n_outputs))

    def forward(self, encodings):
        return self.layers(encodings)


class OfTransitions(TransitionCritic):
    def __init__(self, *args, width):
        super().__init__(*args)
        size = self.obs_size + self.action_size + self.encoding.size
        self.layers = nn.Sequential(nn.Linear(size, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, obs, actions, encodings):
        return self.layers(th.cat([obs, actions, 0.01 * encodings[:, None].expand(-1, obs.shape[1], -1)], -1))[..., 0]


class LearnedProbes(Encoding):
    def __init__(self, policy, n_probes):
        super().__init__(policy, n_probes)
        self.size, self.states = 2 * policy.action_dist.behaviour_size, nn.Parameter(th.tensor([[-0.9], [0.9]]))

    def forward(self, policies):
        return policies.behaviour(self.states).flatten(1)


class Doubled(ProbingEncoding):
    def forward(self, policies):
        return 2 * super().forward(policies)


def own_critic(algorithm):
    return {"critic_class": OfEpisodes if algorithm is PSSVF else OfTransitions, "critic_kwargs": {"width": 32}}


def check_trains_saves_and_loads(model):
    model.learn(max(BUDGET[type(model)], 2000)).save(file := io.BytesIO())
    loaded = type(model).load(file, Cue(reward_scale=100))
    assert skill(loaded) == skill(model) > 0.85 and type(loaded.critic) is type(model.critic)
    th.testing.assert_close(loaded.critic.encoding.state_dict(), model.critic.encoding.state_dict(), rtol=0, atol=0)
    value, horizon = loaded.estimate_value(loaded), 10 if isinstance(model, PSSVF) else 2
    assert value == model.estimate_value(model) and value == pytest.approx(100 * horizon * skill(model), rel=0.2)
    assert np.array_equal(*(theta(own.learn(100)) for own in (copy.deepcopy(loaded), loaded)))
    return loaded


@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_a_critic_class(algorithm):
    model = small(algorithm, Cue(reward_scale=100), **own_critic(algorithm))
    assert skill(check_trains_saves_and_loads(model).zero_shot({"net_arch": []}, n_steps=100)) > 0.75


@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_an_encoding_class_with_parameters(algorithm):
    model = small(algorithm, Cue(reward_scale=100), encoding=LearnedProbes, **own_critic(algorithm))
    assert (check_trains_saves_and_loads(model).critic.encoding.states.abs() != 0.9).all()


def test_an_encoding_class_under_the_default_critic(algorithm):
    check_trains_saves_and_loads(small(algorithm, Cue(reward_scale=100), encoding=Doubled))


def test_mistakes_are_named(algorithm):
    class Unsqueezed(own_critic(algorithm)["critic_class"]):
        def forward(self, *inputs):
            return super().forward(*inputs)[..., None]

    for kwargs, cause in (
        ({"critic_class": OfTransitions if algorithm is PSSVF else OfEpisodes}, "must be a subclass of"),
        ({"critic_class": Unsqueezed}, "Unsqueezed.forward must give the shape"),
        ({"critic_kwargs": {"widht": 3}}, "Did you mean 'width'"),
        ({"encoding": Encoding}, "Encoding.size"),
        ({"encoding": nn.Linear}, "must be a subclass of Encoding"),
    ):
        with pytest.raises(ValueError, match=cause):
            small(algorithm, **own_critic(algorithm) | kwargs).learn(200)


def test_a_subclass_of_the_default_critic_gets_the_defaults(algorithm):
    kind = {} if algorithm is PSSVF else {"critic_type": "neural"}

    class Same(type(small(algorithm, **kind).critic)):
        pass

    assert np.array_equal(*(theta(small(algorithm, critic_class=own, **kind).learn(200)) for own in (Same, None)))

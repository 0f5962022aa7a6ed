from types import SimpleNamespace

import torch as th

from sb3_pbvf import PAVF
from sb3_pbvf.td.successor.support import Support
from tests.own.test_modules import Law
from tests.tasks import Cue, small, theta


def test_the_clone_of_the_data_respects_a_module_s_scales_and_bounds():
    def law(self, obs):
        return self.large * obs / 1000 + self.bias

    def spread(gain, bias):
        obs, bounds = th.linspace(-1, 1, 9)[:, None], {"bias": (0, 0.1)}
        model = small(PAVF, Cue(), Law(law, large=0.0, bias=0.0), policy_kwargs={"bounds": bounds})
        model.policy.observe(obs.numpy())
        batch = SimpleNamespace(obs=obs, actions=gain * obs + bias)
        limit = Support(model.policy, lambda: batch, 300).limit
        assert not theta(model).any()
        return limit

    assert spread(0.4, 0.05) < 1e-3 and spread(0.4, 0.3) > 0.01

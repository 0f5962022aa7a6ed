"""The worked scripts run as written, apart from shorter budgets."""

import math
import re
import runpy
from pathlib import Path

import pytest
from stable_baselines3 import PPO, SAC

from sb3_pbvf import PAVF, PSSVF

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", ["tune_controller", "fine_tune_agent", "judge_from_logs", "batched_simulator"])
def test_an_example_prints_its_results(name, monkeypatch, capsys):
    def shorten(cls, most):
        learn = cls.learn
        monkeypatch.setattr(cls, "learn", lambda self, steps, **kwargs: learn(self, min(steps, most), **kwargs))

    for cls, most in (PSSVF, 2000), (PPO, 500), (SAC, 30):
        shorten(cls, most)
    learn_offline = PAVF.learn_offline
    monkeypatch.setattr(PAVF, "learn_offline", lambda self, data: learn_offline(self, data, 20))
    monkeypatch.setattr("sb3_pbvf.td.successor.estimates._MEMBER_STEPS", 5)
    monkeypatch.setattr("sb3_pbvf.td.successor.estimates._LONGEST", 20)
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    results = re.findall(r"^[\w ]+: (\S+)", capsys.readouterr().out, re.MULTILINE)
    assert results and all(math.isfinite(float(own)) for own in results)

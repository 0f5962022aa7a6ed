"""What outdates a result, and what does not."""

import dataclasses
import importlib
import sys

import gymnasium as gym
import pytest

import sb3_pbvf
from benchmarks import index, source, suite, trial
from benchmarks.__main__ import main
from tests.benchmarks_suite.helpers import command, saved, settings_of

FILES = {
    "users_env.py": '''
"""A user's environment."""
from pathlib import Path

import gymnasium as gym

import users_tools
from users_base import Base

BONUS, LIMITS = 1, {"low": 0}
LIMITS["late"] = 5


class Mine(Base):
    def __init__(self, size, shape):
        self.size, self.prize = size, float(Path(__file__).with_name("prize.txt").read_text())

    def step(self, action):
        # Pay.
        if self.size > 100:
            return 0, BONUS + LIMITS["late"] + users_tools.rare(), False, False, {}
        return 0, self.prize * action, False, False, {}


def shape(x):
    return 2 * x


gym.register("Mine-v0", Mine, max_episode_steps=5, kwargs={"size": 3, "shape": shape})
''',
    "users_base.py": """
import gymnasium as gym
from gymnasium.spaces import Discrete


class Base(gym.Env):
    observation_space = action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {"version": 1}
""",
    "users_tools.py": "def rare():\n    return 7\n",
    "prize.txt": "1",
}
MINE = "users_env:Mine-v0"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Changes the user's files, and forgets them as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py"), None)
        for name in "Mine-v0", "Other-v0":
            gym.registry.pop(name, None)
        importlib.invalidate_caches()
        source._statements.cache_clear()
        source._reach.cache_clear()

    def change(old, new):
        assert not old or sum(text.count(old) for text in FILES.values()) == 1
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        forget()

    change("", "")
    yield change
    forget()


@pytest.mark.parametrize(
    "old, new",
    [
        ("self.size > 100", "self.size > 101"),
        ("BONUS, LIMITS = 1", "BONUS, LIMITS = 2"),
        ('"late"] = 5', '"late"] = 6'),
        ("return 7", "return 8"),
        ('"version": 1', '"version": 2'),
        ('"size": 3', '"size": 4'),
        ("2 * x", "3 * x"),
        ("max_episode_steps=5", "max_episode_steps=6"),
    ],
)
def test_an_edit_of_the_environment_outdates_its_results(edit, old, new):
    before = settings_of("ars-default", MINE)
    edit(old, new)
    assert settings_of("ars-default", MINE).folder != before.folder
    with pytest.raises(RuntimeError, match="planned with"):
        trial.run_trial(before, 0)


@pytest.mark.parametrize(
    "old, new",
    [
        ("# Pay.", '"""Pays."""\n\n        # Another remark.'),
        ("A user's environment.", "Mine."),
        ("def step(self, action):", "def step(\n        self, action: int,\n    ) -> tuple:"),
        (
            "def shape(x):",
            "import math\nN = 2\nclass Other(Base):\n    n = N\ngym.register('Other-v0', Other)\ndef shape(x):",
        ),
        ("import Discrete", "import Box, Discrete"),
    ],
)
def test_comments_and_other_environments_outdate_nothing(edit, old, new):
    before = settings_of("ars-default", MINE).folder
    edit(old, new)
    assert settings_of("ars-default", MINE).folder == before


def test_an_edited_data_file_is_noticed_and_old_results_leave_the_report(edit, tmp_path, in_process):
    out = tmp_path / "results"
    for _ in range(2):
        assert main(command(out, "--seeds", "1", envs=[MINE], algorithms=["ars-default", "ars-zoo"])) == 0
        assert len(saved(out)) == 2
    (tmp_path / "prize.txt").write_text("100")
    assert main(command(out, "--seeds", "1", envs=[MINE], algorithms=["ars-default"])) == 0
    rerun, outdated = index.load_suite(out, "quick").series
    assert rerun.runs[0]["returns"][-1] == 500 and outdated.runs == [] and not outdated.complete


def test_no_peer_reaches_our_code_but_for_the_task_s_own(monkeypatch):
    read, statements = set(), source._statements
    monkeypatch.setattr(source, "_statements", lambda module: read.add(module) or statements(module))
    source._reach.cache_clear()
    suite.expand(suite.read_suite("breadth"), ["peers"], ["Plant-3", "CartPole-distracted"])
    ours = {module for module in read if module.startswith("sb3_pbvf")}
    assert ours == {"sb3_pbvf.envs.control", "sb3_pbvf.envs.inputs"}


def test_an_edit_of_an_algorithm_outdates_its_results_alone(monkeypatch):
    def folders():
        source._reach.cache_clear()
        return {name: settings_of(name, "Pendulum-v1").folder for name in ("pssvf", "pssvf-paper", "pavf", "cma-es")}

    before, statements = folders(), source._statements
    extra = {sb3_pbvf.PSSVF.__module__: source.ast.parse("PSSVF.gamma = 0").body}
    monkeypatch.setattr(source, "_statements", lambda module: statements(module) + extra.get(module, []))
    after = folders()
    source._reach.cache_clear()
    assert [name for name in before if after[name] != before[name]] == ["pssvf", "pssvf-paper"]


def test_a_library_counts_by_its_feature_release():
    settings = settings_of("ars-default", "Reacher-v5")
    assert {"sb3_contrib", "stable_baselines3"} <= settings.source.keys() and "mujoco" in settings.env_source
    assert dataclasses.replace(settings, source=settings.source | {"sb3_contrib": "9.0"}).folder != settings.folder

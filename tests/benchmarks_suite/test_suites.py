"""Suite files, and users' files of algorithms."""

import re

import pytest

from benchmarks import suite, trial
from benchmarks.__main__ import main
from benchmarks.catalogue import CATALOGUE, read_catalogue
from benchmarks.tasks import TASKS
from tests.benchmarks_suite.helpers import settings_of

BLOCK = "blocks: [{algorithms: [pssvf], envs: {CartPole-v1: 10}}]"


def with_steps(steps):
    return f"blocks:\n- algorithms: [pssvf]\n  envs:\n    CartPole-v1: {steps}"


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("name", sorted(path.stem for path in suite.SUITES.glob("*.yml")))
def test_shipped_suites_expand_and_have_scales(name):
    experiments = suite.expand(suite.read_suite(name))
    assert all(own.candidates[0].steps > 1000 and "reference" in TASKS[own.env] for own in experiments)
    assert all(max(own.seeds, default=0) < min(own.tuning_seeds, default=100) for own in experiments)
    if name == "breadth":
        tasks, held_out = (suite.env_names(suite.read_suite(name), part) for part in (None, "held-out"))
        assert len(tasks) >= 20 and len(held_out) >= len(tasks) / 3
        for own in experiments:
            peers = {other.entry.get("peer") for other in experiments if other.env == own.env and other.seeds}
            assert "against" not in own.entry or peers & set(own.entry["against"])


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_peers_get_their_settings():
    assert trial.build(settings_of("ddpg", "Swimmer-v4", name="bodies"), 0).gamma == 0.9999
    assert trial.build(settings_of("ars-zoo", "Hopper-v4", name="bodies"), 0).alive_bonus_offset == -1
    assert settings_of("pssvf-no-offset", "Hopper-v4", name="bodies").kwargs == {}
    assert trial.build(settings_of("sac-tuned", "Docking"), 0).get_vec_normalize_env().norm_obs_keys == [
        "goal",
        "position",
    ]
    assert trial.build(settings_of("ars-tuned", "Docking"), 0).observation_space.shape == (4,)
    assert trial.build(settings_of("dqn-tuned", "Pit"), 0).get_vec_normalize_env() is None


@pytest.mark.parametrize(
    "text, cause",
    [
        ("blocks: [{algorithms: [psvvf], envs: {CartPole-v1: 10}}]", "Did you mean"),
        ("blocks: [{algorithms: [pssvf], envs: {CartPol-v1: 10}}]", "CartPol-v1"),
        ("blocks: [{algorithms: [pssvf], envs: [CartPole-v1]}]", "id: steps"),
        ("blocks: [{algorithms: [pssvf], envs: {CartPole-v1: 20,000}}]", "without separators"),
        *[(with_steps(n), "ambiguous") for n in ("20.000", "'20.000'", "20,000", "20 000", "1.500k", "020", "1:30")],
        *[(with_steps(n), "whole number") for n in ("1.5", "0", "yes", "", "inf", "1e999")],
        (with_steps("10\n    CartPole-v1: 20"), "given twice"),
        (f"episodes: 1.000\n{BLOCK}", "ambiguous"),
        (f"seed: 3\n{BLOCK}", "Did you mean 'seeds'"),
        (f"alive_bonus_offset: {{CartPole-v0: -1}}\n{BLOCK}", "Did you mean 'CartPole-v1'"),
        (f"held_out: [Cartpole-v1]\n{BLOCK}", "Did you mean 'CartPole-v1'"),
        (f"tasks: {{Cartpole: {{episodes: 3}}}}\n{BLOCK}", "Did you mean 'CartPole-v1'"),
        (f"tasks: {{Mine: {{reference: 3}}}}\n{BLOCK}", "both `untrained` and"),
        ("blocks: [", "not valid YAML"),
        ("", "needs `blocks`"),
    ],
)
def test_bad_suites_are_named(tmp_path, capsys, text, cause):
    (tmp_path / "suite.yml").write_text(text)
    assert main(["plan", str(tmp_path / "suite.yml"), "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags, cause",
    [(["--steps", "20.000"], "ambiguous"), (["--steps", ""], "whole number"), (["--name", "../x"], "cannot name")],
)
def test_bad_flags_are_named(tmp_path, capsys, flags, cause):
    assert main(["plan", "quick", "--out", str(tmp_path), *flags]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_suites_as_people_save_them(tmp_path, encoding):
    text = "seeds: '2'\r\nblocks:\r\n- algorithms: [pssvf]\r\n  envs: {Alarm: 2e4, Oven: 20k, Pit: 20000.0}\r\n"
    (tmp_path / "suite.yml").write_bytes(text.encode(encoding))
    experiments = suite.expand(suite.read_suite(str(tmp_path / "suite.yml")))
    assert [(own.candidates[0].steps, own.seeds) for own in experiments] == [(20_000, [0, 1])] * 3


def test_a_user_s_variant_keeps_its_changes_and_gets_its_original_s_budget(tmp_path):
    (tmp_path / "mine.yml").write_text(
        "mine: {like: ddpg, kwargs: {learning_rate: 3e-4, learning_starts: '1k', action_noise: None}}"
    )
    catalogue = read_catalogue(tmp_path / "mine.yml", CATALOGUE)
    (own,) = suite.expand(suite.read_suite("breadth"), ["mine"], ["Pendulum-v1"], catalogue=catalogue)
    model = trial.build(own.candidates[0], 0)
    assert (model.learning_rate, model.learning_starts, model.gamma, model.action_noise) == (3e-4, 1000, 0.98, None)
    assert own.candidates[0].steps == 10_000 and own.entry["peer"] == "DDPG"


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "needs entries"),
        ("pssvf: {like: pavf}", "is taken"),
        ("mine:", "`key: value` pairs"),
        ("mine: {kwargs: {}}", "needs a `class`"),
        ("mine: {like: psvvf}", "Did you mean"),
        ("mine: {like: sac, kwarg: {}}", "Did you mean 'kwargs'"),
        ("mine: {like: sac, kwargs: {gama: 0.9}}", "Did you mean 'gamma'"),
        ("mine: {like: sac, kwargs: {learning_starts: 2.500}}", "ambiguous"),
        ("mine: {like: sac, kwargs: {gamma: 0,9}}", "without separators"),
        ("mine: {like: sac, per_env: {Pendulm: {policy: MlpPolicy}}}", "Did you mean 'Pendulum'"),
        ("mine: {like: sac, actions: [box]}", "Did you mean 'Box'"),
        ("mine: {like: sac, normalize: true}", "'observations'"),
        ("mine: {like: pavf, against: [SACC]}", "Did you mean 'SAC'"),
        ("mine: {class: stable_baselines3.TD4}", "Cannot import"),
    ],
)
def test_bad_files_of_algorithms_are_named(tmp_path, capsys, text, cause):
    (tmp_path / "mine.yml").write_text(text)
    flags = ["--algorithms-file", str(tmp_path / "mine.yml"), "--algorithms", "mine", "--out", str(tmp_path)]
    assert main(["plan", "quick", *flags]) == 2
    assert cause in capsys.readouterr().err


def test_the_manual_s_files_work(tmp_path):
    manual = (suite.SUITES.parents[1] / "docs/benchmarks.md").read_text(encoding="utf-8")
    for name, text in zip(["mine.yml", "algorithms.yml"], re.findall(r"```yaml\n(.*?)```", manual, re.S), strict=True):
        (tmp_path / name).write_text(text, encoding="utf-8")
    read, catalogue = (
        suite.read_suite(str(tmp_path / "mine.yml")),
        read_catalogue(tmp_path / "algorithms.yml", CATALOGUE),
    )
    mine, td3 = suite.expand(read, ["my-pssvf", "td3"], suite.env_names(read, "held-out"), catalogue=catalogue)
    assert [trial.build(own, 0).learning_rate for own in td3.candidates] == [3e-4, 1e-3]
    env = trial.build(mine.candidates[0], 0).env
    assert env.get_attr("g") == [12] and env.observation_space.shape == (12,) and mine.candidates[0].steps == 200_000

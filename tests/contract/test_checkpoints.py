import copy
import inspect
import io
import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pbvf import PAVF, PSSVF, REINFORCE, MlpPolicy
from sb3_pbvf.files import FORMAT_VERSION
from sb3_pbvf.policies import ThetaPolicy
from tests.tasks import ALGORITHMS, BUDGET, TD, Cue, OnStep, cues, skill, small, theta

OBSERVATIONS = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
SAVED = Path(__file__).parent / "saved"


def actions(model):
    return model.predict(OBSERVATIONS, deterministic=True)[0]


def values(model):
    return model.estimate_value(np.outer([1, 0, -1], theta(model)))


def reloaded(model, env=None, **kwargs):
    model.save(file := io.BytesIO())
    return type(model).load(file, env, **kwargs)


@pytest.mark.slow
def test_acts_identically_in_a_new_process(tmp_path):
    expected = {}
    for algorithm in ALGORITHMS:
        model = small(algorithm).learn(400)
        model.save(tmp_path / algorithm.__name__)
        expected[algorithm.__name__] = actions(model).tolist()
    script = f"""
import json, sys, sb3_pbvf
assert not {{"rl_zoo3", "distributed", "sb3_pbvf.plots"}} & set(sys.modules)
models = {{name: getattr(sb3_pbvf, name).load(name) for name in {list(expected)}}}
obs = {OBSERVATIONS.tolist()}
print(json.dumps({{name: m.predict(obs, deterministic=True)[0].tolist() for name, m in models.items()}}))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == expected


def test_everything_comes_back(algorithm):
    model = small(algorithm, learning_rate=np.float32(0.01)).learn(430)
    loaded = reloaded(model)
    th.testing.assert_close(loaded.get_parameters(), model.get_parameters(), rtol=0, atol=0)
    np.testing.assert_equal(loaded._export_experience(), model._export_experience())
    assert model._export_experience() and loaded.num_timesteps == 430


@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_twenty_chunks_learn_as_well_as_one_run(algorithm):
    model = small(algorithm)
    for _ in range(20):
        model = reloaded(model.learn(BUDGET[algorithm] // 20), Cue())
    assert skill(model) > max(skill(small(algorithm).learn(BUDGET[algorithm])) - 0.05, 0.85)


def test_noise_and_start_states_do_not_replay(algorithm):
    def first_steps(model):
        seen = []
        model.learn(30, OnStep(lambda c: seen.append((c.locals["new_obs"].item(), c.locals["actions"].item()))))
        return np.array(seen)

    model = small(algorithm, learning_rate=0.0)
    first = first_steps(model)
    second, again = first_steps(reloaded(model, Cue(), seed=0)), first_steps(reloaded(model, Cue()))
    assert np.array_equal(second, again)
    assert (first[:, 0] != second[:, 0]).any() and set(second[:, 1]) & set(first[:, 1]) <= {-1, 0, 1}


def test_other_environments(algorithm):
    model = small(algorithm).learn(205)
    for force_reset in True, False:
        loaded = reloaded(model, cues(3), force_reset=force_reset).learn(300, reset_num_timesteps=False)
        assert loaded.num_timesteps == 505
    model.set_env(env := Cue())
    model.learn(100, reset_num_timesteps=False)
    assert env.n_steps == 100
    with pytest.raises(ValueError, match="spaces do not match"):
        model.set_env(Cue(spaces.Discrete(2)))
    with pytest.raises(ValueError, match="no environment"):
        reloaded(model).learn(1)


def test_set_parameters_reaches_the_rollouts(algorithm):
    trained, fresh = small(algorithm).learn(BUDGET[algorithm]), small(algorithm, seed=1, learning_rate=0.0).learn(25)
    fresh.set_parameters(copy.deepcopy(trained.get_parameters()))
    assert np.array_equal(actions(fresh), actions(trained))
    rewards = []
    fresh.learn(200, OnStep(lambda c: rewards.append(c.locals["rewards"][0])), reset_num_timesteps=False)
    assert np.mean(rewards) > 0.7


def test_policy_saves_alone(algorithm, tmp_path):
    model = small(
        algorithm, policy_kwargs={"net_arch": (5, 3), "activation_fn": th.nn.ELU, "squash_output": False}
    ).learn(400)
    model.policy.save(tmp_path / "policy.pt")
    assert np.array_equal(actions(type(model.policy).load(tmp_path / "policy.pt")), actions(model))


def test_interrupted_save_leaves_the_previous_file(algorithm, tmp_path, monkeypatch):
    model = small(algorithm)
    model.save(tmp_path / "model")
    before = theta(model)
    model.learn(300)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(th, "save", interrupt)
        model.save(tmp_path / "model")
    assert np.array_equal(theta(algorithm.load(tmp_path / "model")), before)
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]


def test_saves_and_trains_on_after_ctrl_c(algorithm):
    def interrupt(callback):
        if callback.n_calls == 215:
            raise KeyboardInterrupt

    model = small(algorithm)
    with pytest.raises(KeyboardInterrupt):
        model.learn(1000, OnStep(interrupt))
    assert np.array_equal(theta(reloaded(model)), theta(model))
    assert model.learn(100, reset_num_timesteps=False).num_timesteps == 315


def test_wrong_files_and_keywords_are_named(algorithm, tmp_path):
    model = small(algorithm)
    model.save(tmp_path / "model")
    assert json.loads(zipfile.ZipFile(tmp_path / "model.zip").read("data"))["_format_version"] == FORMAT_VERSION
    with pytest.raises(ValueError, match="Did you mean 'learning_rate'"):
        algorithm.load(tmp_path / "model", learning_rte=0.1)
    with pytest.raises(ValueError, match=f"load it with {algorithm.__name__}"):
        (REINFORCE if algorithm is PSSVF else PSSVF).load(tmp_path / "model")
    shaping = {"baseline": "mean"} if algorithm is REINFORCE else {"n_probes": 3}
    shaping = shaping if algorithm not in TD else {"critic_kwargs": {"net_arch": [3]}}
    with pytest.raises(ValueError, match="must fit the networks"):
        algorithm.load(tmp_path / "model", **shaping)
    model._format_version += 1
    with pytest.raises(ValueError, match="upgrade"):
        reloaded(model)


def change_every_default(algorithm, monkeypatch):
    """As a later release might."""

    def changed(value):
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        if isinstance(value, (bool, str)):
            return {"flat": "probing", "probing": "flat"}.get(value, not value)
        return th.nn.ELU if isinstance(value, type) else [3] if isinstance(value, list) else value / 2

    monkeypatch.setattr(algorithm, "defaults", changed(algorithm.defaults))
    swaps = {"activation_fn": th.nn.ELU, "squash_output": False, "normalize_observations": False, "log_std_init": -3}
    parameters = list(inspect.signature(ThetaPolicy).parameters.values())[2:]
    monkeypatch.setattr(ThetaPolicy.__init__, "__defaults__", tuple(swaps.get(p.name, p.default) for p in parameters))
    monkeypatch.setattr(ThetaPolicy, "default_net_arch", (5,))


def test_a_checkpoint_does_not_depend_on_the_defaults(algorithm, monkeypatch, tmp_path):
    model = algorithm("MlpPolicy", Cue(), seed=0).learn(550)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    expected = algorithm.load(tmp_path / "model", Cue()).learn(200)
    change_every_default(algorithm, monkeypatch)
    loaded = algorithm.load(tmp_path / "model", Cue(), policy_kwargs={})
    assert np.array_equal(actions(loaded), actions(model))
    assert np.array_equal(actions(MlpPolicy.load(tmp_path / "policy")), actions(model))
    assert algorithm is REINFORCE or np.array_equal(values(loaded), values(model))
    assert np.array_equal(theta(reloaded(loaded, Cue()).learn(200)), theta(expected))


class NarrowPolicy(ThetaPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, net_arch=[4], **kwargs)


def test_a_subclass_keeps_what_it_sets_itself(algorithm, monkeypatch):
    model = small(algorithm, policy=NarrowPolicy).learn(300)
    change_every_default(algorithm, monkeypatch)
    assert np.array_equal(actions(reloaded(model)), actions(model))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_formats_open_whole(algorithm, version, monkeypatch):
    """The files come from ``python -m tests.contract.test_checkpoints``. Those of a released format never change."""
    path = SAVED / f"format-{version}" / algorithm.__name__
    change_every_default(algorithm, monkeypatch)
    model = algorithm.load(path, Cue())
    for own in model, reloaded(model):
        np.testing.assert_allclose(actions(own), np.load(f"{path}.npy"), atol=1e-5)
        if algorithm is not REINFORCE:
            np.testing.assert_allclose(values(own), np.load(f"{path}-values.npy"), rtol=1e-4)
    assert model._export_experience()
    if algorithm is not REINFORCE:
        in_checkpoint = model.experience.export()
        model.load_replay_buffer(path)
        np.testing.assert_equal(model.experience.export(), in_checkpoint)
    assert skill(model.learn(BUDGET[algorithm])) > 0.85


def as_saved_by_python_3_11(model):
    model.save(file := io.BytesIO())
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(other := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, "- Python: 3.11.7" if name == "system_info.txt" else old.read(name))
    return other


def test_another_python_s_bytecode_is_never_run(algorithm):
    model = small(algorithm, learning_rate=lambda left: 0.01 * left).learn(200)
    assert reloaded(model).lr_schedule(0.5) == 0.005
    file = as_saved_by_python_3_11(model)
    with pytest.raises(ValueError, match=r'Python 3\.11.*custom_objects={"learning_rate": \.\.\.}'):
        algorithm.load(file)
    for kwargs in {"custom_objects": {"learning_rate": 0.03}}, {"learning_rate": 0.03}:
        loaded = algorithm.load(file, Cue(), **kwargs)
        assert loaded.lr_schedule(0.5) == 0.03 and np.array_equal(actions(loaded), actions(model))


def test_a_class_that_another_python_saved_by_value_is_asked_for():
    class Own(MlpPolicy):
        def describe(self):
            return "own"

    file = as_saved_by_python_3_11(model := small(PSSVF, policy=Own).learn(200))
    with pytest.raises(ValueError, match="policy_class"):
        PSSVF.load(file)
    assert np.array_equal(actions(PSSVF.load(file, custom_objects={"policy_class": Own})), actions(model))


def test_a_policy_of_format_1_opens():
    policy = MlpPolicy.load(SAVED / "format-1/PAVF-policy.pt")
    np.testing.assert_allclose(actions(policy), np.load(SAVED / "format-1/PAVF.npy"), atol=1e-5)


@pytest.mark.parametrize("algorithm", [PSSVF, PAVF])
def test_files_that_format_1_wrote_under_numpy_2_0_open(algorithm, monkeypatch):
    model, savez = small(algorithm).learn(200), np.savez

    def with_stray_array(file, **arrays):
        savez(file, **arrays)
        with zipfile.ZipFile(file, "a") as archive, archive.open("allow_pickle.npy", "w") as member:
            np.save(member, False)

    monkeypatch.setattr(np, "savez", with_stray_array)
    model.save_replay_buffer(file := io.BytesIO())
    loaded = reloaded(model)
    loaded.load_replay_buffer(io.BytesIO(file.getvalue()))
    np.testing.assert_equal(loaded.experience.export(), model.experience.export())


def test_a_killed_save_s_leftover_goes_at_the_next_save(tmp_path):
    model = small(PSSVF)
    if not (pid := os.fork()):
        th.save = lambda *_: time.sleep(60)
        model.save(tmp_path / "killed")
        os._exit(0)
    while not (drafts := list(tmp_path.iterdir())):
        time.sleep(0.01)
    model.save(tmp_path / "model")
    is_spared = drafts[0].exists()
    os.kill(pid, 9)
    os.waitpid(pid, 0)
    model.save(tmp_path / "model")
    assert is_spared and [path.name for path in tmp_path.iterdir()] == ["model.zip"]


if __name__ == "__main__":
    for cls in ALGORITHMS:
        path = SAVED / f"format-{FORMAT_VERSION}" / cls.__name__
        example = small(cls).learn(230)
        example.save(path)
        np.save(path, actions(example))
        if cls is not REINFORCE:
            example.save_replay_buffer(path)
            np.save(f"{path}-values", values(example))

import dataclasses
import inspect
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

from benchmarks import provenance, results, runner, suite, trial
from benchmarks.__main__ import main
from tests.cluster import dask_client

PREFIX = "tests.benchmarks_suite.envs:"
CUE = f"{PREFIX}Cue-v0"


def command(out, *flags, envs=(CUE,), algorithms=("pssvf-linear",)):
    return ["run", "quick", "--out", str(out), "--envs", *envs, "--algorithms", *algorithms, "--steps", "300", *flags]


def saved(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/*[0-9].json")}


def wait_for(condition):
    deadline = time.time() + 120
    while not condition():
        assert time.time() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("algorithm", ["pssvf", "ars-zoo", "ddpg", "ppo"])
def test_every_algorithm_gets_exactly_the_budget_and_evaluation_is_free(algorithm, monkeypatch):
    (experiment,) = suite.expand(suite.read_suite("quick"), [algorithm], [CUE], steps=110)
    made, make = [], gym.make
    monkeypatch.setattr(gym, "make", lambda name: made.append(make(name)) or made[-1])
    evaluate, clock = trial.evaluate, time.perf_counter
    paused = [0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + paused[0])
    monkeypatch.setattr(trial, "evaluate", lambda *args: paused.__setitem__(0, paused[0] + 1000) or evaluate(*args))
    result = trial.run_trial(experiment.settings, 0)
    assert [env.unwrapped.n_steps for env in made] == [110, (10 * 2 + 10) * 10]
    assert result["steps"] == list(range(0, 111, 11)) and result["seconds"][-1] < 1000


def test_evaluating_does_not_disturb_training():
    (experiment,) = suite.expand(suite.read_suite("quick"), ["ars-default"], [CUE], steps=700)
    finals = [
        trial.run_trial(dataclasses.replace(experiment.settings, evaluations=n), 0)["returns"][-1] for n in (1, 9)
    ]
    assert finals[0] == finals[1] != 5


@pytest.mark.parametrize("name", ["quick", "milestones", "standard", "paper"])
def test_shipped_suites_expand_and_build(name):
    experiments = {(e.settings.env, e.settings.algorithm): e for e in suite.expand(suite.read_suite(name))}
    assert all(experiment.settings.steps > 1000 for experiment in experiments.values())
    if name == "standard":
        assert experiments["CartPole-v1", "ddpg"].seeds == [] and len(experiments["Hopper-v5", "ddpg"].seeds) == 3
        assert trial.build(experiments["Swimmer-v5", "ddpg"].settings, 0).gamma == 0.9999
        assert trial.build(experiments["Hopper-v5", "ars-zoo"].settings, 0).alive_bonus_offset == -1
        for (_, algorithm), experiment in experiments.items():
            if algorithm in ("ppo", "ars-zoo"):
                assert trial.build(experiment.settings, 0).n_envs == 1 or algorithm == "ppo"


def test_other_settings_get_other_results(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        for steps in 100, 200, 100:
            experiments = suite.expand(suite.read_suite("quick"), ["ars-default"], [CUE], steps, seeds=2)
            results.save_index(tmp_path, "mine", experiments)
            before = saved(tmp_path)
            runner.run_experiments(experiments, tmp_path, executor)
            (series,) = results.load_suite(tmp_path, "mine")
            assert [run["steps"][-1] for run in series.runs] == [steps] * 2
    assert saved(tmp_path) == before and len(before) == 4
    settings = experiments[0].settings
    assert "sb3_pbvf_source" not in settings.versions, "a peer's results outlive our changes"
    assert dataclasses.replace(settings, versions={**settings.versions, "torch": "9"}).folder != settings.folder
    assert {"commit", "settings", "seed", "machine"} <= series.runs[0].keys()


@pytest.mark.parametrize(
    "module, stale",
    [("critics.soap", "PAVF PSSVF"), ("pssvf.ascent", "PSSVF"), ("policies.heads", "PAVF PSSVF REINFORCE")],
)
def test_an_edit_outdates_the_results_of_the_algorithms_that_import_it(monkeypatch, module, stale):
    def digests():
        return {
            name: provenance._source_digest.__wrapped__(f"sb3_pbvf.{name}") for name in ("PAVF", "PSSVF", "REINFORCE")
        }

    before, read = digests(), inspect.getsource
    monkeypatch.setattr(inspect, "getsource", lambda own: read(own) + "#" * (own.__name__ == f"sb3_pbvf.{module}"))
    assert set(stale.split()) <= {name for name, digest in digests().items() if digest != before[name]}
    assert module != "pssvf.ascent" or digests()["PAVF"] == before["PAVF"]


def test_failed_runs_are_reported_and_the_rest_go_on(tmp_path):
    envs = [f"{PREFIX}Crashing-v0", f"{PREFIX}NaN-v0", "CartPole-v1"]
    assert main(command(tmp_path, "--seeds", "1", "--jobs", "1", envs=envs, algorithms=["pssvf-linear", "pavf"])) == 1
    assert main(["report", "--out", str(tmp_path)]) == 0
    report = (tmp_path / "quick/report.md").read_text()
    for text in "terminated abruptly", "NaN or infinity in a reward", "| pavf | does not apply", "| 300 | 1 of 1 |":
        assert text in report


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_resumes_without_losing_or_repeating(tmp_path, stop):
    arguments = command(tmp_path, "--seeds", "12", "--jobs", "1", "--steps", "3000")
    restore_sigint = (
        "import runpy, signal; signal.signal(2, signal.default_int_handler); "
        "runpy.run_module('benchmarks', run_name='__main__')"
    )
    process = subprocess.Popen([sys.executable, "-c", restore_sigint, *arguments], cwd=Path(__file__).parents[2])
    wait_for(lambda: len(saved(tmp_path)) >= 2)
    children = psutil.Process(process.pid).children()
    process.send_signal(stop)
    assert process.wait(30) == (130 if stop == signal.SIGINT else -9)
    wait_for(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))
    before = saved(tmp_path)
    assert len(before) < 12 and main(arguments) == 0
    assert before.items() <= saved(tmp_path).items() and len(saved(tmp_path)) == 12


def test_runs_on_dask_through_the_loss_of_a_worker(tmp_path):
    with dask_client() as client:
        pid = next(iter(client.run(os.getpid).values()))
        killer = threading.Thread(target=lambda: (wait_for(lambda: saved(tmp_path)), os.kill(pid, signal.SIGKILL)))
        killer.start()
        assert main(command(tmp_path, "--seeds", "8", "--steps", "3000", "--scheduler", client.scheduler.address)) == 0
        killer.join()
    assert sorted(json.loads(path.read_text())["seed"] for path in saved(tmp_path)) == list(range(8))


@pytest.mark.parametrize(
    "text, cause",
    [
        ("blocks: [{algorithms: [psvvf], envs: {CartPole-v1: 10}}]", "Did you mean"),
        ("blocks: [{algorithms: [pssvf], envs: {CartPol-v1: 10}}]", "CartPol-v1"),
        ("blocks: [{algorithms: [pssvf], envs: [CartPole-v1]}]", "id: steps"),
        ("blocks: [{algorithms: [pssvf], envs: {CartPole-v1: 1.5}}]", "whole number"),
        ("blocks:\n- algorithms: [pssvf]\n  envs: {CartPole-v1: 20,000}", "environment"),
        ("seed: 3\nblocks: [{algorithms: [pssvf], envs: {CartPole-v1: 10}}]", "Did you mean 'seeds'"),
        ("blocks: [", "not valid YAML"),
        ("", "needs `blocks`"),
    ],
)
def test_bad_suites_are_named(tmp_path, capsys, text, cause):
    (tmp_path / "suite.yml").write_text(text)
    assert main(["run", str(tmp_path / "suite.yml"), "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err


def test_suites_as_people_save_them(tmp_path):
    text = "seeds: '2'\r\nblocks:\r\n- algorithms: [pssvf]\r\n  envs: {CartPole-v1: 2e4, Acrobot-v1: 20k}\r\n"
    for encoding in "utf-8-sig", "utf-16":
        (tmp_path / "suite.yml").write_bytes(text.encode(encoding))
        experiments = suite.expand(suite.read_suite(str(tmp_path / "suite.yml")))
        assert [(e.settings.steps, e.seeds) for e in experiments] == [(20_000, [0, 1])] * 2

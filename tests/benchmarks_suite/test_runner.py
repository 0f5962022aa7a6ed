import dataclasses
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

from benchmarks import index, suite, trial, tuning
from benchmarks.__main__ import main
from tests.benchmarks_suite.helpers import CUE, PREFIX, command, saved, settings_of
from tests.cluster import dask_client


def wait_for(condition):
    deadline = time.time() + 120
    while not condition():
        assert time.time() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("algorithm", ["pssvf", "ars-zoo", "cma-es", "ddpg", "sac", "ppo"])
def test_every_algorithm_gets_exactly_the_budget_and_evaluation_is_free(algorithm, monkeypatch):
    settings, made, make = settings_of(algorithm, CUE, 110), [], gym.make
    monkeypatch.setattr(gym, "make", lambda name: made.append(make(name)) or made[-1])
    evaluate, clock, paused = trial.episode_returns, time.process_time, []
    monkeypatch.setattr(time, "process_time", lambda: clock() + 1000 * len(paused))
    monkeypatch.setattr(trial, "episode_returns", lambda *args: paused.append(1) or evaluate(*args))
    result = trial.run_trial(settings, 0)
    *evaluating, training = [env.unwrapped.n_steps for env in made]
    assert training == 110 and sum(evaluating) == (9 * 2 + 2 * 10) * 10
    assert result["steps"] == list(range(0, 111, 11)) and result["seconds"][-1] < 1000
    assert result["updates"][0] == 0 and (algorithm not in ("ddpg", "sac") or result["updates"][-1] == 9)


def test_rewards_can_be_normalised_beside_a_discrete_observation():
    (experiment,) = suite.expand(suite.read_suite("breadth"), ["dqn-tuned"], ["Pit"], 120)
    settings = experiment.candidates[-1]
    assert settings.normalize_rewards and not settings.normalize_observations
    assert trial.run_trial(settings, 0)["updates"][-1] > 0


def test_seconds_are_the_process_s_own(monkeypatch):
    on_step = trial.Evaluations._on_step
    monkeypatch.setattr(trial.Evaluations, "_on_step", lambda self: time.sleep(0.01) or on_step(self))
    assert trial.run_trial(settings_of("cma-es-linear", CUE, 50), 0)["seconds"][-1] < 0.25


@pytest.mark.parametrize("algorithm", ["ars-default", "cma-es"])
def test_evaluating_does_not_disturb_training(algorithm):
    settings = settings_of(algorithm, CUE, 700)
    finals = [trial.run_trial(dataclasses.replace(settings, evaluations=n), 0)["returns"][-1] for n in (1, 9)]
    assert finals[0] == finals[1] != 5


def test_copies_that_step_together_give_the_returns_of_one():
    def act(observations):
        return [int(obs[2] > 0) for obs in observations]

    one, many = (trial.episode_returns(act, [gym.make("CartPole-v1") for _ in range(n)], 0, 7) for n in (1, 3))
    assert one.tolist() == many.tolist() and len(set(one)) > 3


def test_other_settings_get_other_results(tmp_path, in_process):
    for steps in 100, 200, 100:
        before = saved(tmp_path)
        assert main(command(tmp_path, "--steps", str(steps), "--seeds", "2", algorithms=["ars-default"])) == 0
        (series,) = index.load_suite(tmp_path, "quick").series
        assert [run["steps"][-1] for run in series.runs] == [steps] * 2
    assert saved(tmp_path) == before and len(before) == 4
    assert {"commit", "settings", "seed", "machine", "versions"} <= series.runs[0].keys()
    assert main(["prune", "--out", str(tmp_path)]) == 0
    assert {path.parent for path in saved(tmp_path)} == {tmp_path / series.folder}


def test_equal_settings_under_two_names_run_once(tmp_path, in_process):
    assert main(command(tmp_path, "--seeds", "1", "--steps", "20", algorithms=["sac", "sac-zoo"])) == 0
    assert len(saved(tmp_path)) == 1 and [len(own.runs) for own in index.load_suite(tmp_path, "quick").series] == [1, 1]


def test_a_grid_is_picked_on_tuning_seeds_and_reported_on_others(tmp_path, in_process):
    (tmp_path / "mine.yml").write_text(
        "mine: {like: cma-es-linear, grid: [{kwargs: {sigma: 1e-9}}, {kwargs: {sigma: 3}}, {kwargs: {sigma: null}}]}"
    )
    flags = ["--algorithms-file", str(tmp_path / "mine.yml"), "--seeds", "2", "--steps", "1000"]
    arguments = command(tmp_path, *flags, algorithms=["mine"])
    assert main(["plan", *arguments[1:]]) == 0 and index.load_suite(tmp_path, "quick").series[0].folder is None
    assert main(["tune", *arguments[1:]]) == 1, "the third candidate fails"
    assert sorted(path.stem for path in saved(tmp_path)) == ["100", "100", "101", "101"]
    main(arguments)
    (series,) = index.load_suite(tmp_path, "quick").series
    assert [(run["seed"], run["settings"]["kwargs"]) for run in series.runs] == [(0, {"sigma": 3}), (1, {"sigma": 3})]
    assert tuning.merit(tmp_path, next(iter(series.grid)), [100, 101]) == pytest.approx((5, 5), abs=0.01)
    assert index.unused_runs(tmp_path) == [] and main(["report", "--out", str(tmp_path)]) == 0
    (picked,) = [line for line in (tmp_path / "quick/tuning.md").read_text().splitlines() if "| picked |" in line]
    assert "sigma=3" in picked


@pytest.mark.slow
def test_failed_runs_are_reported_and_the_rest_go_on(tmp_path):
    envs = [f"{PREFIX}Crashing-v0", f"{PREFIX}NaN-v0", "CartPole-v1"]
    assert main(command(tmp_path, "--seeds", "1", "--jobs", "1", envs=envs, algorithms=["pssvf-linear", "pavf"])) == 1
    assert main(["report", "--out", str(tmp_path)]) == 0
    report = (tmp_path / "quick/report.md").read_text()
    for text in "terminated abruptly", "NaN or infinity in a reward", "Does not apply: pavf", "| 300 | 1 of 1 |":
        assert text in report


@pytest.mark.parametrize("stop", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL])
def test_resumes_without_losing_or_repeating(tmp_path, stop, in_process):
    arguments = command(tmp_path, "--seeds", "8", "--jobs", "1", "--steps", "1500")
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
    assert len(before) < 8 and main(arguments) == 0
    assert before.items() <= saved(tmp_path).items() and len(saved(tmp_path)) == 8


@pytest.mark.slow
def test_runs_on_dask_through_the_loss_of_a_worker(tmp_path):
    with dask_client() as client:
        pid = next(iter(client.run(os.getpid).values()))
        killer = threading.Thread(target=lambda: (wait_for(lambda: saved(tmp_path)), os.kill(pid, signal.SIGKILL)))
        killer.start()
        assert main(command(tmp_path, "--seeds", "6", "--steps", "1500", "--scheduler", client.scheduler.address)) == 0
        killer.join()
    assert sorted(json.loads(path.read_text())["seed"] for path in saved(tmp_path)) == list(range(6))

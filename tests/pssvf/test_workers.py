import copy
import io
import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest
import torch as th
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pbvf import PSSVF, EpisodeWorkers
from tests.cluster import dask_client
from tests.common.test_collector import Lottery
from tests.contract.test_bad_input import Poisoned
from tests.contract.test_environments import Vanishing
from tests.tasks import Cue, OnStep, cues, skill, small, theta

MADE = []


def tracked(**kwargs):
    MADE.append(Cue(**kwargs))
    return MADE[-1]


def trained(workers, steps=3000, callback=None, env=None):
    model = small(PSSVF, env)
    model.set_workers(workers)
    return model.learn(steps, callback)


@pytest.fixture
def threads():
    MADE.clear()
    with ThreadPoolExecutor(2) as executor:
        yield partial(EpisodeWorkers, n_workers=2, executor=executor)


@pytest.mark.parametrize("length", [1, 10, 33, None])
def test_every_step_is_counted_and_called_back(threads, length):
    calls, workers = [], threads(partial(tracked, length=length))
    model = trained(workers, 1234, OnStep(lambda c: calls.append((c.num_timesteps, c.locals["dones"][0]))))
    assert sum(env.n_steps for env in MADE) == model.num_timesteps == 1234
    assert [steps for steps, _ in calls] == list(range(1, 1235))
    assert sum(done for _, done in calls) == model._episode_num >= (1234 // length - 2 if length else 0)
    assert all(info["l"] == length for info in model.ep_info_buffer)


def test_a_stop_counts_what_was_running_and_training_resumes(threads):
    model = trained(threads(tracked), callback=StopTrainingOnMaxEpisodes(7))
    assert 70 <= model.num_timesteps == sum(env.n_steps for env in MADE) <= 100
    model.learn(3000, reset_num_timesteps=False).save(file := io.BytesIO())
    assert skill(PSSVF.load(file)) > 0.85


def test_groups_of_episodes_share_a_start(threads):
    data = trained(threads("Pendulum-v1"), 6000, env="Pendulum-v1").recorded_episodes()
    starts, groups = (own[data["groups"] >= 0] for own in (data["states"][:, 0, 0], data["groups"]))
    assert 3 < len(set(starts)) == len(set(groups)) == len(set(zip(starts, groups, strict=True))) < len(starts) / 3


def test_long_episodes_count_as_much_as_short_ones(threads):
    lengths = trained(threads(Lottery), 30_000, env=Lottery()).recorded_episodes()["lengths"]
    assert np.mean(lengths == 40) == pytest.approx(0.5, abs=0.07)


class FrozenProjection(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.projection = th.nn.Linear(1, 4).requires_grad_(False)

    def forward(self, obs):
        return self.projection(obs)


def test_workers_get_the_weights_that_theta_does_not_hold(threads):
    model = small(PSSVF, policy="LinearPolicy", policy_kwargs={"features_extractor_class": FrozenProjection})
    model.set_workers(threads(Cue))
    assert skill(model.learn(3000)) > 0.85
    assert model.ep_info_buffer[-1]["r"] == pytest.approx(10 * skill(model), abs=1)


def test_errors_are_named(threads):
    with pytest.raises(ValueError, match="NaN or infinity in a reward"):
        trained(threads(partial(Poisoned, "reward", 5, np.nan)))
    with pytest.raises(ValueError, match="action space"):
        trained(threads("CartPole-v1"))
    with pytest.raises(ValueError, match="VecEnv wrappers"):
        trained(threads(Cue), env=VecNormalize(cues(1)))


def test_a_budget_of_three_episodes_finishes_three(threads):
    model = trained(threads(partial(tracked, length=1000)), 3000)
    assert (model._episode_num, model.num_timesteps) == (3, 3000)
    assert model.learn(3000)._n_updates


def test_calls_shorter_than_an_episode_overshoot_and_learn(threads):
    model, n_steps = trained(threads(partial(tracked, length=30)), 0), 0
    for _ in range(100):
        n_steps += model.learn(20).num_timesteps
    assert n_steps == sum(env.n_steps for env in MADE) == 20 + 99 * 30 and skill(model) > 0.85


def test_edited_rewards_are_stored(threads):
    model = trained(threads(Cue), 100, OnStep(lambda callback: callback.locals["rewards"].fill(7)))
    assert model.recorded_episodes()["returns"].tolist() == [70] * 10


@pytest.mark.parametrize("final", [None, np.float32([np.nan])])
def test_a_termination_needs_no_observation(threads, final):
    assert skill(trained(threads(partial(Vanishing, final)))) > 0.85


def test_ids_are_those_that_gymnasium_takes(threads, tmp_path, monkeypatch):
    (tmp_path / "my_tasks.py").write_text("import gymnasium\ngymnasium.register('Mine-v3', 'tests.tasks:Cue')")
    monkeypatch.syspath_prepend(tmp_path)
    assert [trained(threads(name), 50)._episode_num for name in ("my_tasks:Mine-v3", "Mine")] == [5, 5]


def test_set_env_takes_the_workers_place(threads):
    model = trained(threads(Cue), 100)
    model.set_env(env := Cue())
    model.learn(100)
    assert env.n_steps == 100


def test_a_copy_shares_the_workers(threads):
    model = trained(threads(Cue), 300)
    assert np.array_equal(*(theta(own.learn(300)) for own in (copy.deepcopy(model), model)))
    with pytest.raises(TypeError, match="set_workers"):
        pickle.dumps(model)


class Slow(Cue):
    """Notes each step in a file, and then takes its time."""

    def __init__(self, path, seconds):
        super().__init__()
        self.path, self.seconds = path, seconds

    def step(self, action):
        with self.path.open("a") as file:
            file.write(f"{os.getpid()}\n")
        time.sleep(self.seconds)
        return super().step(action)


def test_one_ctrl_c_stops_a_hung_worker(tmp_path):
    def interrupt_once_hung(*_):
        if (tmp_path / "steps").exists():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous, start = signal.signal(signal.SIGALRM, interrupt_once_hung), time.time()
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    with pytest.raises(KeyboardInterrupt), EpisodeWorkers(partial(Slow, tmp_path / "steps", 300), 1) as workers:
        trained(workers)
    signal.signal(signal.SIGALRM, previous)
    assert time.time() - start < 200 and not psutil.pid_exists(int((tmp_path / "steps").read_text()))


def kill_midway(pid):
    return OnStep(lambda callback: psutil.Process(pid).kill() if callback.n_calls == 1000 else None)


@pytest.mark.slow
def test_a_lost_process_changes_nothing(threads):
    with EpisodeWorkers(Cue, 2) as workers:
        first = workers.executor
        model = trained(workers, callback=kill_midway(first.submit(os.getpid).result()))
        assert workers.executor is not first
    assert model._episode_num == 300 and np.array_equal(theta(model), theta(trained(threads(Cue))))


@pytest.mark.slow
def test_under_dask_a_lost_worker_changes_nothing_and_a_stop_counts_every_step(threads, tmp_path):
    with dask_client() as client:
        pid = next(iter(client.run(os.getpid).values()))
        model = trained(EpisodeWorkers(Cue, 2, client.get_executor()), callback=kill_midway(pid))
        assert pid not in client.run(os.getpid).values()
        workers = EpisodeWorkers(partial(Slow, tmp_path / "steps", 0.01), 2, client.get_executor())
        stopped = trained(workers, callback=StopTrainingOnMaxEpisodes(3))
    assert stopped.num_timesteps == len((tmp_path / "steps").read_text().split()) > 30
    assert skill(model) > 0.85 and np.array_equal(theta(model), theta(trained(threads(Cue))))

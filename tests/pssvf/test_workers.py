import io
import os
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
    starts = trained(threads("Pendulum-v1"), 4000, env="Pendulum-v1").recorded_episodes()["states"][:16, 0, 0]
    assert (starts.reshape(4, 4) == starts[::4, None]).all() and len(set(starts)) == 4


def test_long_episodes_count_as_much_as_short_ones(threads):
    lengths = trained(threads(Lottery), 8000, env=Lottery()).recorded_episodes()["lengths"]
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


def kill_midway(pid):
    return OnStep(lambda callback: psutil.Process(pid).kill() if callback.n_calls == 1000 else None)


def test_a_lost_process_changes_nothing(threads):
    with EpisodeWorkers(Cue, 2) as workers:
        first = workers.executor
        model = trained(workers, callback=kill_midway(first.submit(os.getpid).result()))
        assert workers.executor is not first
    assert model._episode_num == 300 and np.array_equal(theta(model), theta(trained(threads(Cue))))


def test_a_lost_dask_worker_changes_nothing(threads):
    with dask_client() as client:
        pid = next(iter(client.run(os.getpid).values()))
        model = trained(EpisodeWorkers(Cue, 2, client.get_executor()), callback=kill_midway(pid))
        assert pid not in client.run(os.getpid).values()
    assert skill(model) > 0.85 and np.array_equal(theta(model), theta(trained(threads(Cue))))

import io

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_pbvf import PAVF, PSSVF, PSVF
from tests.common.test_collector import Lottery
from tests.tasks import BUDGET, TD, Cue, skill, small


def filled(n_envs=2, steps=600, **kwargs):
    return small(PSVF, make_vec_env(Lottery, n_envs, seed=0), gradient_steps=0, **kwargs).learn(steps)


@pytest.mark.parametrize("train_freq, capacity", [(50, 10_000), (1, 10_000), (7, 90), (50, 5)])
@pytest.mark.parametrize("n_steps", [1, 4])
def test_n_step_targets(train_freq, capacity, n_steps):
    buffer = filled(train_freq=train_freq, buffer_size=capacity, resample_freq=None).replay_buffer
    batch = buffer.transitions(np.arange(buffer.size()), n_steps, 0.9)
    ahead = (batch.next_obs - batch.obs)[:, 0].astype(int)
    np.testing.assert_allclose(batch.returns, (1 - 0.9**ahead) / 0.1)
    terminated = batch.discounts == 0
    np.testing.assert_allclose(batch.discounts[~terminated], 0.9 ** ahead[~terminated])
    assert (batch.next_obs[terminated] == 2).all(), "a time limit must bootstrap"
    # Only the steps that were last to be collected may look less far than they could.
    assert np.sum((ahead < n_steps) & ~terminated & (batch.next_obs[:, 0] < 40)) <= 2 * (n_steps - 1)
    assert set(buffer.policies) == set(batch.policy_ids.tolist())
    assert capacity < 600 or (terminated.any() and (batch.next_obs == 40).any())


def test_theta_is_stored_once_per_draw_and_keeps_its_meaning():
    model = filled(resample_freq=30)
    buffer = model.replay_buffer
    assert len(buffer.policies) == 600 / 30
    batch = buffer.transitions(np.arange(600), 5, 0.9)
    for k in range(0, 600, 7):
        outputs = model.policy.network.outputs(buffer.policies[batch.policy_ids[k]], batch.next_obs[None, [k]])
        np.testing.assert_allclose(outputs[0, 0], batch.next_outputs[k], atol=1e-5)


def test_bounded_export_spans_the_history_with_whole_turns(monkeypatch):
    buffer = filled(steps=3000).replay_buffer
    monkeypatch.setattr("sb3_pbvf.td.buffer._CHECKPOINT_BYTES", 30_000)
    part = buffer.export(for_checkpoint=True)
    assert 20_000 < sum(array.nbytes for array in part.values()) <= 31_000
    assert np.array_equal(part["theta"][[0, -1]], buffer.export()["theta"][[0, -1]])
    buffer.reset()
    buffer.extend(part)
    batch = buffer.transitions(np.arange(buffer.size()), 4, 1.0)
    np.testing.assert_array_equal(batch.returns, (batch.next_obs - batch.obs)[:, 0])


@pytest.mark.parametrize("algorithm", [PSSVF, *TD])
def test_saved_buffer_comes_back_whole(algorithm, tmp_path):
    model = small(algorithm, make_vec_env(Cue, 3), buffer_size=300).learn(450)
    model.save_replay_buffer(tmp_path / "buffer")
    other = small(algorithm)
    other.load_replay_buffer(str(tmp_path / "buffer"), truncate_last_traj=True)
    np.testing.assert_equal(other.experience.export(), model.experience.export())
    assert other.learn(200)._n_updates > 0
    with pytest.raises(ValueError, match="shape"):
        small(algorithm, policy="LinearPolicy").load_replay_buffer(tmp_path / "buffer.pkl")
    kept = other.experience.export()
    (tmp_path / "cut.pkl").write_bytes((tmp_path / "buffer.pkl").read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        other.load_replay_buffer(tmp_path / "cut.pkl")
    np.testing.assert_equal(other.experience.export(), kept)


@pytest.mark.parametrize("algorithm", TD)
def test_training_on_with_an_empty_buffer_keeps_the_policy(algorithm):
    model = small(algorithm).learn(BUDGET[algorithm])
    model.replay_buffer.reset()
    model.save(file := io.BytesIO())
    loaded = algorithm.load(file, Cue())
    assert min(skill(loaded.learn(100)) for _ in range(5)) > skill(model) - 0.03


def test_a_million_halfcheetah_steps_fit_in_a_gigabyte():
    model = PAVF("MlpPolicy", "HalfCheetah-v5")
    buffer = model.replay_buffer
    assert not buffer.arrays
    assert 1e6 * (buffer.transition_bytes + buffer.policy_bytes / model.resample_freq) < 0.9e9

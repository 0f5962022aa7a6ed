from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from benchmarks import speed
from benchmarks.studies import baselines, calibration, controller, fine_tune, lqr, offline, unseen, zero_shot


@pytest.mark.parametrize(
    "study, scale",
    [(baselines, 0.01), (lqr, 0.1), (zero_shot, 0.04), (offline, 0.02), (controller, 0.05), (fine_tune, 0.01)],
)
@pytest.mark.slow
def test_studies_give_their_tables(study, scale, tmp_path):
    with ThreadPoolExecutor(1) as executor:
        page = study.main(executor, range(1), scale, tmp_path)
    assert "|---|" in page and "nan" not in page
    assert all(f"({Path(figure).name})" in page for figure in tmp_path.iterdir())


def test_unseen_policies_are_ranked_on_lqr():
    assert unseen._run("LQR", 5000, 0) > 0.8


@pytest.mark.slow
def test_the_critic_s_deviations_cover_ppo_s_checkpoints():
    truths, values, stds = calibration._run("CartPole-v1", 10_000, 5000, 0)
    assert np.mean(np.abs(values - truths) <= 2 * stds) >= 0.8 and np.median(stds) < 250


@pytest.mark.slow
def test_speed_table_has_a_row_for_each_case(monkeypatch):
    monkeypatch.setattr(speed, "CLASSIC", ["CartPole-v1"])
    monkeypatch.setattr(speed, "MUJOCO", [])
    assert speed.pssvf(0.005).count("| CartPole-v1 |") == 4

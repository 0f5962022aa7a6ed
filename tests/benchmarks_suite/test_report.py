import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from benchmarks import report, speed, stats
from benchmarks.__main__ import RESULTS
from benchmarks.results import Series, load_suite
from benchmarks.studies import baselines, lqr, offline, unseen, zero_shot
from benchmarks.tables import table


def series(curves, name="a", peer=None):
    runs = [{"steps": [0, 10, 20], "seconds": [0, 1, 3], "returns": curve} for curve in curves]
    return Series("env", name, peer, 20, "", list(range(len(runs))), runs)


def test_interquartile_mean_is_neither_mean_nor_median():
    estimate = stats.interquartile_mean(np.array([0, 1, 2, 3, 5, 14, 20, 1000.0])[:, None])
    assert estimate.value == 6 and estimate.low < 6 < estimate.high


def test_probability_of_improvement_counts_pairs():
    estimate = stats.probability_of_improvement(np.array([[1.0], [3], [5]]), np.array([[2.0], [3]]))
    assert estimate.value == pytest.approx(3.5 / 6)


def test_curve_summaries():
    own = series([[0, 10, 4], [0, 2, 8], [0, 0, 0]])
    assert stats.mean_over_training(own) == 3
    assert (stats.cost_to_reach(own, 8, "steps"), stats.cost_to_reach(own, 8, "seconds")) == (20, 3)
    assert [np.median(stats.returns_after(own, steps)) for steps in (9, 10, 19, 20)] == [0, 2, 2, 4]
    assert stats.cost_to_reach(own, 9, "steps") == math.inf


def test_the_better_variant_of_a_peer_stands():
    variants = [series([[0, 9, 5]], "early", "ARS"), series([[0, 0, 6]], "best", "ARS"), series([[0, 9, 9]], "ours")]
    assert stats.best_variants(variants)["ARS"].algorithm == "best"


def test_each_of_ours_is_held_against_its_own_peer():
    ours = [series([[0, 7, 9]], name) for name in ("pssvf", "pavf", "reinforce")]
    contests = report._contests({"env": [*ours, series([[0, 1, 6]], "ars-zoo", "ARS")]})
    assert report._contest_table(contests).splitlines()[2:] == [
        "| env, ARS | 20 | 6 | pssvf | 7 | 10 | 20 | 1 | 3 | 3 |"
    ]


def test_a_preset_meets_the_defaults_at_its_own_budget():
    preset = dataclasses.replace(series([[0, 5]], "pavf-paper-linear"), steps=10)
    rows = report._preset_rows({"env": [series([[0, 1, 9]], "pavf"), preset]})
    assert rows == [["env", 10, "pavf-paper-linear", 5, "pavf", 1]]


def test_a_larger_budget_is_no_improvement():
    peer = dataclasses.replace(series([[0, 5]] * 2, "ddpg", "DDPG"), steps=10)
    chances = report._aggregates({"env": [series([[0, 1, 9]] * 2, "pavf"), peer]})["Probability of improvement"]
    assert chances["pavf over DDPG (1)"].value == 0


def test_text_stays_text():
    assert table(["a"], [["x|y\n<b>*"]]).splitlines()[-1] == r"| x\|y \<b\>\* |"


def test_numpy_s_numbers_are_rounded_too():
    assert table(["a"], [[np.float32(1 / 3)]]).endswith("| 0.333 |")


def test_committed_results_open_whole():
    loaded = [own for index in RESULTS.glob("*/index.json") for own in load_suite(RESULTS, index.parent.name)]
    assert loaded and all(len(own.runs) + len(own.failures) == len(own.seeds) for own in loaded)


@pytest.mark.parametrize("study, scale", [(baselines, 0.01), (lqr, 0.1), (zero_shot, 0.04), (offline, 0.02)])
def test_studies_give_their_tables(study, scale, tmp_path):
    with ThreadPoolExecutor(1) as executor:
        page = study.main(executor, range(1), scale, tmp_path)
    assert "|---|" in page and "nan" not in page
    assert all(f"({Path(figure).name})" in page for figure in tmp_path.iterdir())


def test_unseen_policies_are_ranked_on_lqr():
    assert unseen._run("PSSVF", "LQR", 5000, 0) > 0.8


def test_speed_table_has_a_row_for_each_case(monkeypatch):
    monkeypatch.setattr(speed, "CLASSIC", ["CartPole-v1"])
    monkeypatch.setattr(speed, "MUJOCO", [])
    assert speed.pssvf(0.005).count("| CartPole-v1 |") == 4

import dataclasses
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import comparisons, index, standings, stats
from benchmarks.__main__ import RESULTS, main
from benchmarks.index import SuiteResults
from benchmarks.tables import table
from tests.benchmarks_suite.helpers import CUE, command, series

SCALE = {"untrained": 0, "reference": 10}
TASKS = {"env": SCALE, "other": SCALE}


def rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]


def summary(*loaded, held_out=(), tasks=TASKS):
    return rows(comparisons.summary(standings.parts(SuiteResults(list(loaded), list(held_out))), tasks))


def test_interquartile_mean_is_neither_mean_nor_median():
    estimate = stats.interquartile_mean([np.array([0, 1, 2, 3, 5]), np.array([14, 20, 1000.0])])
    assert estimate.value == 6 and estimate.low < 6 < estimate.high


def test_the_bootstrap_resamples_seeds_and_not_tasks():
    assert stats.interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_probability_of_improvement_counts_pairs_within_tasks():
    estimate = stats.probability_of_improvement([np.array([1.0, 3, 5]), np.ones(1)], [np.array([2.0, 3]), np.zeros(2)])
    assert estimate.value == pytest.approx((3.5 / 6 + 1) / 2)


def test_curve_summaries():
    own = series([[0, 10, 4], [0, 2, 8], [0, 0, 0]])
    assert stats.mean_over_training(own) == 3
    assert (stats.cost_to_reach(own, 8, "steps"), stats.cost_to_reach(own, 8, "seconds")) == (20, 3)
    assert [np.median(stats.returns_after(own, steps)) for steps in (9, 10, 19, 20)] == [0, 2, 2, 4]
    assert stats.cost_to_reach(own, 9, "steps") == math.inf


def test_the_summary_shows_losses():
    own = series([[0, 10, 4], [0, 2, 8], [0, 6, 6], [0, 0, -500]])
    ((_, _, tasks, iqm, worst_seed, worst_run, below, fall),) = summary(own)
    assert (tasks, iqm[:4], worst_seed, worst_run) == ("1 of 1", "0.50", "-1.00", "-50.00 on env")
    assert (below, fall) == ("25% (1 of 4)", "0.40")


def test_a_loss_within_the_noise_of_evaluation_is_not_counted():
    own = series([[5, 5, 4], [5, 5, 4]])
    own.runs[0]["change_error"], own.runs[1]["change_error"] = 0.6, 0.4
    assert stats.ends_below_start(own) == [False, True]


def test_a_new_run_rescales_no_old_one():
    old = series([[0, 1, 2], [0, 1, 3]])
    assert summary(old)[0] == summary(old, series([[-90, 0, 900]], "b"))[0]


def test_a_failed_run_counts_as_the_worst():
    own = dataclasses.replace(series([[0, 9, 9]]), seeds=[0, 1], failures=[{"seed": 1}])
    assert summary(own)[0][3:7] == ["-0.05 (-1.00 to 0.90)", "-1.00", "failed on env", "50% (1 of 2)"]


def test_held_out_tasks_stand_apart():
    found = summary(series([[0, 0, 9]]), series([[0, 0, 1]], env="other"), held_out=["other"])
    assert [(row[0], row[3][:4]) for row in found] == [("Tuning", "0.90"), ("Held-out", "0.10")]


def test_nothing_is_aggregated_over_a_subset():
    done, unfinished = series([[0, 0, 9]]), dataclasses.replace(series([[0, 0, 1]], env="other"), seeds=[0, 1])
    assert summary(done, unfinished)[0][3:5] == ["incomplete: 2 of 3 runs", ""]
    assert summary(done, series([[0, 0, 1]], env="other"), tasks={"env": SCALE})[0][3] == "no scale"


def test_a_peer_waits_for_all_of_its_variants_and_then_the_best_stands():
    weak, strong = series([[0, 9, 5]], "weak", "ARS"), series([[0, 0, 6]], "strong", "ARS")
    ours = series([[0, 7, 9]], "pssvf", against=["ARS"])
    waiting = dataclasses.replace(strong, runs=[])
    assert [(row[1], row[3][:4]) for row in summary(weak, waiting)] == [("ARS", "inco"), ("weak", "0.50")]
    assert rows(comparisons.contests({"All": [ours, weak, waiting]}, TASKS))[0][4] == "incomplete"
    assert comparisons.task_contests([ours, weak, waiting]) == ""
    assert rows(comparisons.task_contests([ours, weak, strong, series([[0, 9, 9]], "ddpg", "DDPG")])) == [
        ["env", "20", "strong", "6", "pssvf", "7", "9", "10", "20", "1", "3"]
    ]


def test_the_better_of_two_peers_is_chosen_on_each_task():
    loaded = [series([[0, 7, 9]], "pssvf", env=env, against=["ARS", "CMA-ES"]) for env in TASKS]
    for env, finals in zip(TASKS, [(8, 2), (2, 6)], strict=True):
        loaded += [
            series([[0, 0, final]], peer, peer, env) for peer, final in zip(["ARS", "CMA-ES"], finals, strict=True)
        ]
    best = rows(comparisons.contests({"All": loaded}, TASKS))[-1]
    assert (best[2], best[4][:4], best[7]) == ("Best of ARS, CMA-ES", "0.70", "1 of 2")


def test_a_larger_budget_is_no_improvement():
    ours = series([[0, 1, 9]] * 2, "pavf", against=["DDPG"])
    peer = dataclasses.replace(series([[0, 5]] * 2, "ddpg", "DDPG"), steps=10)
    assert rows(comparisons.contests({"All": [ours, peer]}, TASKS))[0][-1].startswith("0.00")


def test_a_preset_meets_the_defaults_at_its_own_budget():
    preset = dataclasses.replace(series([[0, 5]], "paper", preset_of="pavf"), steps=10)
    assert rows(comparisons.presets([series([[0, 1, 9]], "pavf"), preset])) == [
        ["env", "10", "paper", "5", "pavf", "1"]
    ]


def test_published_points_are_credited_and_marked():
    own = dataclasses.replace(series([[0, 1, 2], [0, 3, 6]], "pavf", env="Hopper-v4"), steps=100_000)
    for run in own.runs:
        run["steps"] = [0, 50_000, 100_000]
    text = comparisons.published([own])
    assert "| XQC, not run here | 2,735 / 2,828 / 3,580 |" in text and "danielpalenicek/xqc" in text
    assert text.endswith("| pavf | 2 / 4 / – |")


def test_text_stays_text():
    assert table(["a"], [["x|y\n<b>*"]]).splitlines()[-1] == r"| x\|y \<b\>\* |"


def test_numpy_s_numbers_are_rounded_too():
    assert table(["a"], [[np.float32(1 / 3)]]).endswith("| 0.333 |")


def test_a_part_of_a_suite_says_what_is_missing(tmp_path, in_process):
    (tmp_path / "s.yml").write_text(
        "seeds: 2\nheld_out: [Pit]\nblocks: [{algorithms: [pssvf, ars-default], envs: {Pit: 50, CartPole-v1: 50}}]"
    )
    assert (
        main(["run", str(tmp_path / "s.yml"), "--algorithms", "peers", "--part", "tuning", "--out", str(tmp_path)]) == 0
    )
    assert main(["report", "--out", str(tmp_path)]) == 0
    page = (tmp_path / "s/report.md").read_text()
    assert "only partly run:** pssvf has 0 of 4 runs; ars-default has 2 of 4 runs." in page
    assert "| Held-out | ARS | 1 of 1 | incomplete: 0 of 2 runs |" in page and "Not run: pssvf, ars-default." in page


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_opens_whole_and_report_rebuilds_only_the_suite_just_run(version, tmp_path, in_process):
    shutil.copytree(Path(__file__).with_name(f"format-{version}"), tmp_path, dirs_exist_ok=True)
    assert main(["report", "--out", str(tmp_path)]) == 0
    page = (tmp_path / "quick/report.md").read_text()
    assert "| pssvf-linear | ARS | 1 |" in page and page.count("| 20,000 | 3 of 3 |") == 2 and "partly" not in page
    assert index.unused_runs(tmp_path) == []

    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "quick").iterdir()}
    (tmp_path / "mine.yml").write_text("'<b>$^$': {like: ars-default}")
    flags = ["--name", "mine", "--seeds", "1", "--algorithms-file", str(tmp_path / "mine.yml")]
    assert main(command(tmp_path, *flags, algorithms=["<b>$^$"])) == main(["report", "--out", str(tmp_path)]) == 0
    assert before == {path: path.stat().st_mtime_ns for path in (tmp_path / "quick").iterdir()}
    assert r"| \<b\>\$^\$ | 300 | 1 of 1 |" in (tmp_path / "mine/report.md").read_text()

    assert main(command(tmp_path, "--seeds", "1", envs=["CartPole-v1", CUE], algorithms=["ars-default"])) == 0
    assert [len(own.runs) for own in index.load_suite(tmp_path, "quick").series] == [3, 3, 1, 1]


@pytest.mark.parametrize("name", index.suite_names(RESULTS))
def test_a_committed_page_owns_up_to_each_missing_run(name):
    page, entrants = (
        (RESULTS / name / "report.md").read_text(),
        standings.by_algorithm(index.load_suite(RESULTS, name).series),
    )
    assert ("only partly run" in page) == any(not own.complete for own in entrants)
    assert all((f" {own.name} has {own.progress}" in page) != own.complete for own in entrants)


def test_only_runs_that_a_page_uses_are_committed():
    assert index.unused_runs(RESULTS) == []

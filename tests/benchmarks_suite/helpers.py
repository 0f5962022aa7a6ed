"""What the benchmark's tests share."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from benchmarks import suite
from benchmarks.index import Series

PREFIX = "tests.benchmarks_suite.envs:"
CUE = f"{PREFIX}Cue-v0"


def command(out, *flags, envs=(CUE,), algorithms=("pssvf-linear",)):
    return ["run", "quick", "--out", str(out), "--envs", *envs, "--algorithms", *algorithms, "--steps", "300", *flags]


def saved(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/*[0-9].json")}


def settings_of(algorithm, env, steps=None, name="quick"):
    (experiment,) = suite.expand(suite.read_suite(name), [algorithm], [env], steps)
    return experiment.candidates[0]


def series(curves, name="a", peer=None, env="env", **fields):
    facts = {"steps": [0, 10, 20], "seconds": [0, 1, 3], "updates": [0, 2, 4], "change_error": 0}
    runs = [{**facts, "returns": curve} for curve in curves]
    return Series(env, name, peer, 20, "folder", list(range(len(runs))), runs, **fields)


def threads(n_jobs, scheduler=None):
    """In place of ``make_executor``, whose processes take seconds to start."""
    return nullcontext(ThreadPoolExecutor(1))

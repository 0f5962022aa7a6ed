"""Runs what is not yet done, on local cores or a Dask cluster."""

import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from tqdm import tqdm

from benchmarks import results, tasks, tuning
from benchmarks.settings import Experiment, Settings
from benchmarks.tables import table
from benchmarks.trial import run_trial
from sb3_pbvf.processes import process_pool


class IsolatedProcesses(ThreadPoolExecutor):
    """Each thread drives a process of its own, so that a crash fails one run and not a whole pool's."""

    def __init__(self, n_jobs: int) -> None:
        super().__init__(n_jobs)
        self.pools: dict[int, Executor] = {}

    def submit(self, fn: Callable, /, *args: Any) -> Future:  # type: ignore[override]
        return super().submit(self._call, fn, *args)

    def _call(self, fn: Callable, *args: Any) -> Any:
        thread = threading.get_ident()
        if thread not in self.pools:
            self.pools[thread] = process_pool(1)
        try:
            return self.pools[thread].submit(fn, *args).result()
        except BrokenExecutor:
            del self.pools[thread]
            raise


@contextmanager
def make_executor(n_jobs: int, scheduler: str | None = None) -> Iterator[Executor]:
    if scheduler is not None:
        from distributed import Client

        with Client(scheduler) as client:
            yield client.get_executor(pure=False)
        return
    executor, others = IsolatedProcesses(n_jobs), set(psutil.Process().children())
    try:
        yield executor
    except BaseException:
        # Do not wait for runs that may take hours.
        executor.shutdown(wait=False, cancel_futures=True)
        for child in set(psutil.Process().children()) - others:
            child.terminate()
        raise
    executor.shutdown()
    for pool in executor.pools.values():
        pool.shutdown()


def probe_tasks(experiments: list[Experiment], executor: Executor) -> None:
    """Add to the settings how each user's environment behaves. Workers find out, because it may crash."""
    recipes = {own.env: own.candidates[0].recipe for own in experiments if own.env not in tasks.TASKS}
    probes = {env: executor.submit(tasks.probe, recipe) for env, recipe in recipes.items()}
    for experiment in experiments:
        if probe := probes.get(experiment.env):
            behaviour = "fails" if probe.exception() else probe.result()
            experiment.candidates = [replace(settings, behaviour=behaviour) for settings in experiment.candidates]


class Job(NamedTuple):
    algorithm: str
    settings: Settings
    seed: int
    #: A rough guess.
    seconds: float


def _jobs(experiment: Experiment, candidates: list[Settings], seeds: list[int]) -> list[Job]:
    settings = experiment.candidates[0]
    milliseconds = experiment.entry.get("cost", 1) + (0.15 if "mujoco" in settings.env_source else 0.03)
    seconds = 1 + settings.steps * milliseconds / 1000
    return [Job(experiment.algorithm, own, seed, seconds) for own in candidates for seed in seeds]


def tuning_jobs(experiments: list[Experiment]) -> list[Job]:
    return [job for own in experiments for job in _jobs(own, own.candidates, own.tuning_seeds)]


def reported_jobs(experiments: list[Experiment], root: Path) -> list[Job]:
    """Until a grid has run, its first candidate stands in for the pick."""
    return [job for own in experiments for job in _jobs(own, [tuning.pick(root, own) or own.candidates[0]], own.seeds)]


def unfinished(jobs: list[Job], root: Path) -> list[Job]:
    """Equal settings under two names run once. Seed by seed, so that a stopped suite has something of everything."""
    distinct: dict[tuple[str, int], Job] = {}
    for job in sorted(jobs, key=lambda job: job.seed):
        distinct.setdefault((job.settings.folder, job.seed), job)
    return [job for job in distinct.values() if not results.is_done(root, job.settings, job.seed)]


def what_is_left(experiments: list[Experiment], root: Path) -> str:
    grids, reported = (unfinished(jobs, root) for jobs in (tuning_jobs(experiments), reported_jobs(experiments, root)))
    rows = []
    for name in dict.fromkeys(experiment.algorithm for experiment in experiments):
        tuned, own = ([job for job in jobs if job.algorithm == name] for jobs in (grids, reported))
        rows.append([name, len(tuned), len(own), sum(job.seconds for job in tuned + own) / 3600])
    rows.append(["all", len(grids), len(reported), sum(job.seconds for job in grids + reported) / 3600])
    return table(["Left to do", "Tuning runs", "Reported runs", "Core-hours, roughly"], rows)


def run_jobs(jobs: list[Job], root: Path, executor: Executor, what: str = "runs") -> int:
    """Save each run as it finishes, and return how many failed."""
    todo = unfinished(jobs, root)
    print(f"{len(todo)} of {len(jobs)} {what} are left to do", flush=True)
    futures, n_failed = {executor.submit(run_trial, job.settings, job.seed): job for job in todo}, 0
    bar_format = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, about {remaining} left]"
    total = sum(job.seconds for job in todo) * (1 + 1e-9)
    with tqdm(total=total, desc=f"0/{len(todo)}", bar_format=bar_format, smoothing=0, disable=not todo) as bar:
        for n_ended, future in enumerate(as_completed(futures), 1):
            algorithm, settings, seed, seconds = futures[future]
            try:
                result = future.result()
            except Exception as error:
                n_failed += 1
                message = traceback.format_exception_only(error)[-1].strip()
                results.save_failure(root, settings, seed, message)
                bar.write(f"FAILED {algorithm} on {settings.env}, seed {seed}: {message}")
            else:
                results.save_run(root, settings, seed, result)
            bar.set_description_str(f"{n_ended}/{len(todo)}", refresh=False)
            bar.update(seconds)
    return n_failed

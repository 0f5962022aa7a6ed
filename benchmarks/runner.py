"""Runs what is not yet done, on local cores or a Dask cluster."""

import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from tqdm import tqdm

from benchmarks import results
from benchmarks.suite import CATALOGUE, Experiment, Settings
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


def expected_seconds(settings: Settings) -> float:
    env_cost = 0.1 if "mujoco" in settings.versions else 0.04
    return 1 + settings.steps * (CATALOGUE[settings.algorithm]["cost"] + env_cost) / 1000


def run_experiments(experiments: list[Experiment], root: Path, executor: Executor) -> int:
    """Save each run as it finishes, and return how many failed."""
    runs = [(experiment.settings, seed) for experiment in experiments for seed in experiment.seeds]
    # Seed by seed, so that an interrupted suite has something of everything.
    todo = sorted((run for run in runs if not results.is_done(root, *run)), key=lambda run: run[1])
    print(f"{len(runs) - len(todo)} of {len(runs)} runs are already done", flush=True)
    futures, n_failed = {executor.submit(run_trial, *run): run for run in todo}, 0
    bar_format = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, about {remaining} left]"
    total = sum(expected_seconds(settings) for settings, _ in todo) * (1 + 1e-9)
    with tqdm(total=total, desc=f"0/{len(todo)}", bar_format=bar_format, smoothing=0, disable=not todo) as bar:
        for n_ended, future in enumerate(as_completed(futures), 1):
            settings, seed = futures[future]
            try:
                result = future.result()
            except Exception as error:
                n_failed += 1
                message = traceback.format_exception_only(error)[-1].strip()
                results.save_failure(root, settings, seed, message)
                bar.write(f"FAILED {settings.algorithm} on {settings.env}, seed {seed}: {message}")
            else:
                results.save_run(root, settings, seed, result)
            bar.set_description_str(f"{n_ended}/{len(todo)}", refresh=False)
            bar.update(expected_seconds(settings))
    return n_failed

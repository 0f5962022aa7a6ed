"""Local worker processes."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor

import torch as th


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _start_worker() -> None:
    th.set_num_threads(1)
    # Ctrl-C is the parent's to handle; and a parent that is killed must leave no workers behind.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def process_pool(n_workers: int) -> ProcessPoolExecutor:
    """Fresh interpreters with one torch thread each. Forking a process that has used torch's threads can hang."""
    return ProcessPoolExecutor(n_workers, multiprocessing.get_context("spawn"), _start_worker)


def kill_pool(pool: Executor) -> None:
    """Shut a ``process_pool`` down without waiting for its work, which may hang."""
    # The pool's own ``kill_workers`` returns before the processes are gone.
    for process in list((pool._processes or {}).values()):  # type: ignore[attr-defined]
        process.kill()
    pool.shutdown()

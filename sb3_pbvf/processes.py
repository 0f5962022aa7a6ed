"""Local worker processes."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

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

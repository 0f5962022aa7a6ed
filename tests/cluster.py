"""A real Dask scheduler and two worker processes on 127.0.0.1."""

from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def dask_client():
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        yield client

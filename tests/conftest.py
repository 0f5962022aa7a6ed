import os

# Before torch is imported, and inherited by subprocesses: the tests run in parallel.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"], os.environ["SDL_VIDEODRIVER"], os.environ["SDL_AUDIODRIVER"] = "Agg", "dummy", "dummy"

import pytest

from tests.tasks import ALGORITHMS


@pytest.fixture(params=ALGORITHMS, ids=lambda cls: cls.__name__)
def algorithm(request):
    """Every algorithm joins the contract suite through this."""
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if (mark := item.get_closest_marker("slow_with")) and item.callspec.params["algorithm"].__name__ in mark.args:
            item.add_marker(pytest.mark.slow)

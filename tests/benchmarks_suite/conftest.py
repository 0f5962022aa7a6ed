import pytest

from benchmarks import runner
from tests.benchmarks_suite.helpers import threads


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(runner, "make_executor", threads)

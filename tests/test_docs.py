"""Every Python example in the README and docs runs as written, apart from shorter budgets and lighter workers."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from stable_baselines3 import SAC

from sb3_pbvf.common.base import ThetaAlgorithm
from sb3_pbvf.td.algorithm import TemporalDifferenceAlgorithm
from tests.tasks import TD

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return re.findall(r"(?<!<!-- not run -->\n)```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    learn, names = ThetaAlgorithm.learn, {"__name__": "__main__"}

    def shorter(self, steps=10**5, *args, **kwargs):
        return learn(self, min(steps, 600 if type(self) in TD else 2000 + 100 * self.n_envs), *args, **kwargs)

    monkeypatch.setattr(ThetaAlgorithm, "learn", shorter)
    learn_sac, learn_offline = SAC.learn, TemporalDifferenceAlgorithm.learn_offline
    monkeypatch.setattr(SAC, "learn", lambda self, steps: learn_sac(self, min(steps, 102)))
    monkeypatch.setattr(TemporalDifferenceAlgorithm, "learn_offline", lambda self, data: learn_offline(self, data, 20))
    # Each worker process would spend seconds on its imports. tests/pssvf/test_workers.py starts real ones.
    monkeypatch.setattr("sb3_pbvf.pssvf.workers.process_pool", ThreadPoolExecutor)
    monkeypatch.chdir(tmp_path)
    for example in examples(page):
        exec(example, names)
    assert any(isinstance(value, ThetaAlgorithm) and value._n_updates for value in names.values())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target

"""Every Python example in the README and docs runs as written, apart from shorter budgets."""

import re
from pathlib import Path

import pytest

from sb3_pbvf.common.base import ThetaAlgorithm
from tests.tasks import TD

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"(?<!<!-- not run -->\n)```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    learn, names = ThetaAlgorithm.learn, {"__name__": "__main__"}

    def shorter(self, steps=10**5, *args, **kwargs):
        return learn(self, min(steps, 600 if type(self) in TD else 2100), *args, **kwargs)

    monkeypatch.setattr(ThetaAlgorithm, "learn", shorter)
    monkeypatch.chdir(tmp_path)
    for example in examples(page):
        exec(example, names)
    assert any(isinstance(value, ThetaAlgorithm) and value._n_updates for value in names.values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target

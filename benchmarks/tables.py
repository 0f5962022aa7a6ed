"""Markdown tables."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.provenance import commit, machine, versions


def escape(text: object) -> str:
    """Users' names and errors stay text."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(str(text).split()))


def number(value: float) -> str:
    if math.isinf(value):
        return "never" if value > 0 else "failed"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = [number(float(cell)) if isinstance(cell, (int, float, np.number)) else escape(cell) for cell in cells]
        return "| " + " | ".join(texts + [""] * (len(header) - len(texts))) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def write_page(path: Path, command: str, body: str) -> None:
    """Print a result, and save it with the command, machine and versions that gave it."""
    used = ", ".join(f"{name} {version}" for name, version in versions(["mujoco"]).items())
    page = f"# `{command}`\n\n{body}\n\nCommit {commit()}; {escape(machine())}; {escape(used)}.\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    print(page, flush=True)

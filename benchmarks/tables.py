"""Markdown tables."""

import math
import re
from collections.abc import Iterable, Sequence


def escape(text: object) -> str:
    """Users' names and errors stay text."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(str(text).split()))


def number(value: float) -> str:
    if math.isinf(value):
        return "never"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = [number(cell) if isinstance(cell, (int, float)) else escape(cell) for cell in cells]
        return "| " + " | ".join(texts + [""] * (len(header) - len(texts))) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])

"""What a result was measured with."""

import functools
import hashlib
import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

import sb3_pbvf


@functools.cache
def _source_digest() -> str:
    """Of the code that trains. The version number would miss edits between releases."""
    root = Path(sb3_pbvf.__file__).parent
    files = [path for path in sorted(root.rglob("*.py")) if path.parent != root and path.parent.name != "zoo"]
    return hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in files).encode()).hexdigest()[:12]


def versions(packages: list[str]) -> dict[str, str]:
    found = {name: version(name) for name in ["stable_baselines3", "gymnasium", "torch", "numpy", *packages]}
    return found | ({"sb3_pbvf_source": _source_digest()} if "sb3_pbvf" in packages else {})


@functools.cache
def commit() -> str:
    try:
        command = ["git", "describe", "--always", "--abbrev=10"]
        return (
            subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip() or "none"
        )
    except FileNotFoundError:
        return "none"


def machine() -> str:
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"

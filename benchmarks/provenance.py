"""What a result was measured with."""

import functools
import hashlib
import importlib
import inspect
import os
import pkgutil
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path


@functools.cache
def _source_digest(constructor: str) -> str:
    """Of the modules that an algorithm of ours imports. The version number would miss edits between releases."""
    sources: dict[str, str] = {}
    pending = {pkgutil.resolve_name(constructor).__module__}
    while pending:
        name = pending.pop()
        sources[name] = inspect.getsource(importlib.import_module(name))
        pending |= set(re.findall(r"from (sb3_pbvf\.[\w.]+) import", sources[name])) - sources.keys()
    return hashlib.sha256("".join(sources[name] for name in sorted(sources)).encode()).hexdigest()[:12]


def versions(packages: list[str], constructor: str = "") -> dict[str, str]:
    found = {name: version(name) for name in ["stable_baselines3", "gymnasium", "torch", "numpy", *packages]}
    return found | ({"sb3_pbvf_source": _source_digest(constructor)} if "sb3_pbvf" in packages else {})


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

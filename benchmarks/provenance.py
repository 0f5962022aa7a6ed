"""What a result was measured with."""

import functools
import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path


def versions(packages: list[str]) -> dict[str, str]:
    return {name: version(name) for name in ["stable_baselines3", "gymnasium", "torch", "numpy", *packages]}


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

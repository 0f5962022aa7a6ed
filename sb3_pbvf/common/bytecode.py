"""Finds the parts of a checkpoint that only the Python that saved them can run."""

import base64
import json
import re
import sys
import zipfile
from contextlib import ExitStack, suppress
from typing import Any

from stable_baselines3.common.save_util import open_path


def _foreign_entries(archive: zipfile.ZipFile) -> tuple[str, set[str]]:
    python = re.findall(r"Python: (\d+\.\d+)", archive.read("system_info.txt").decode())[0]
    if python == f"{sys.version_info.major}.{sys.version_info.minor}":
        return python, set()
    # cloudpickle stores lambdas, and what a script defines, as bytecode, and names this type to rebuild them.
    return python, {
        name
        for name, entry in json.loads(archive.read("data")).items()
        if isinstance(entry, dict) and b"CodeType" in base64.b64decode(entry.get(":serialized:", ""))
    }


def replacements(path: Any, given: dict[str, Any]) -> dict[str, Any]:
    """
    SB3's ``custom_objects`` for the entries that hold another Python's bytecode, which would crash this one.

    :param given: The values that the user passed to ``load``.
    """
    python, names = "", set[str]()
    # A damaged file is for SB3 to report.
    with ExitStack() as stack, suppress(zipfile.BadZipFile, KeyError):
        file = open_path(path, "r", suffix="zip")
        if file is not path:
            stack.enter_context(file)
        python, names = _foreign_entries(stack.enter_context(zipfile.ZipFile(file)))
    if missing := sorted(names - given.keys()):
        example = ", ".join(f'"{name}": ...' for name in missing)
        raise ValueError(
            f"This checkpoint holds functions or classes as bytecode of Python {python}, which this Python cannot run. "
            f"Pass them again: load(path, custom_objects={{{example}}})"
        )
    return {name: given[name] for name in names}

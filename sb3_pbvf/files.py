"""Saved files: their format version, and writing them safely."""

import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

#: Of checkpoints and buffers. Raise it, with a migration, when what they hold changes.
FORMAT_VERSION = 2
# A draft is named by its writer's machine and process. Those of format 1 have only the last part.
_DRAFT = re.compile(r"\.(?:(?P<machine>[0-9a-f]+)-(?P<pid>\d+)-)?[0-9a-f]{32}\.part")
# A draft whose writer cannot be asked about counts as abandoned after this many seconds without a write.
_ABANDONED_AFTER = 3600


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {what} has format {version}, newer than this release's {FORMAT_VERSION}: upgrade sb3_pbvf"
        )


def _remove_abandoned_drafts(folder: Path, machine: str) -> None:
    """Those of saves that were killed. Other processes may be saving to the same folder, and theirs stay."""
    for draft in folder.glob(".*.part"):
        if match := _DRAFT.fullmatch(draft.name):
            with suppress(OSError):
                is_orphan = match["machine"] == machine and not psutil.pid_exists(int(match["pid"]))
                if is_orphan or time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                    draft.unlink()


@contextmanager
def replacing(path: Any, suffix: str = "") -> Iterator[Any]:
    """
    A binary file that takes the place of ``path`` once it is complete.

    As in SB3, ``suffix`` is added to a path that has none, missing folders are made, and an open file is used as it is.
    """
    if not isinstance(path, (str, os.PathLike)):
        yield path
        return
    path = Path(path)
    path = (path if path.suffix else path.with_name(path.name + suffix)).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    machine = f"{zlib.crc32(platform.node().encode()):x}"
    _remove_abandoned_drafts(path.parent, machine)
    draft = path.with_name(f".{machine}-{os.getpid()}-{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

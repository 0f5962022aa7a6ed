"""Saved files: their format version, and writing them safely."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

#: Of checkpoints and buffers. Raise it, with a migration, when what they hold changes.
FORMAT_VERSION = 1


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {what} has format {version}, newer than this release's {FORMAT_VERSION}: upgrade sb3_pbvf"
        )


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
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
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

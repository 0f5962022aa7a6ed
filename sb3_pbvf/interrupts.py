"""Keeps a model whole when Ctrl-C, or any other exception, arrives in the middle of a change."""

from collections.abc import Callable
from typing import Any

import torch as th


def complete(write: Callable[[], None]) -> None:
    """Call ``write``, and if it is interrupted, call it again before the exception goes on. It must be idempotent."""
    try:
        write()
    except BaseException:
        write()
        raise


def clone_state(state: Any) -> Any:
    """A copy of nested state dicts, in a tenth of the time of ``copy.deepcopy``."""
    if isinstance(state, th.Tensor):
        return state.clone()
    if isinstance(state, dict):
        return {key: clone_state(value) for key, value in state.items()}
    return [clone_state(item) for item in state] if isinstance(state, list) else state

"""Checks of users' arguments, with errors that name the argument."""

import difflib
import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil
from torch import nn


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf, *, above: bool = False) -> None:
    """Require a finite number from ``low`` to ``high``; with ``above``, ``low`` itself is refused."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high or (above and value == low):
        interval = f"{'(' if above else '['}{low}, {high}]"
        raise ValueError(f"`{name}` must be a finite number in {interval}, not {value!r}")


def check_count(name: str, value: Any, low: int = 1, *, optional: bool = False) -> None:
    if optional and value is None:
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or value < low:
        raise ValueError(f"`{name}` must be an integer of at least {low}{' or None' * optional}, not {value!r}")


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_flag(name: str, value: Any) -> None:
    check_choice(name, value, (True, False))


def check_widths(name: str, value: Any) -> None:
    if not isinstance(value, (list, tuple)):
        raise ValueError(f"`{name}` must be a list of layer widths, such as [64, 64], not {value!r}")
    for width in value:
        check_count(f"each width in {name}", width)


def check_subclass(name: str, value: Any, base: type) -> None:
    if not isinstance(value, type) or not issubclass(value, base):
        raise ValueError(f"`{name}` must be a subclass of {base.__name__}, not {value!r}")


def check_finite(what: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"Found NaN or infinity in {what}")


def check_memory(what: str, n_bytes: float, remedy: str) -> None:
    """Refuse at once what would take over half of this machine's memory."""
    limit = psutil.virtual_memory().total / 2
    if n_bytes > limit:
        raise ValueError(
            f"{what} would need {n_bytes / 1e9:.1f} GB; the limit is half of this machine's memory, "
            f"{limit / 1e9:.1f} GB. {remedy}"
        )


def check_keys(name: str, given: Iterable[str], known: Iterable[str]) -> None:
    if not isinstance(given, (Mapping, list)):
        raise ValueError(f"`{name}` must be a dict, not {given!r}")
    known = [key for key in known if not key.startswith("_")]
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known)}."
            raise ValueError(f"Unknown key {key!r} for {name}. {hint}")


def check_arrays(arrays: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]], remedy: str) -> None:
    """Require finite numeric arrays of these names and shapes."""
    for name, shape in shapes.items():
        if name not in arrays:
            raise ValueError(f"The data has no `{name}`. {remedy}")
        if arrays[name].dtype.kind not in "biuf":
            raise ValueError(f"The data's `{name}` must hold numbers, not {arrays[name].dtype}")
        if arrays[name].shape != shape:
            raise ValueError(f"The data's `{name}` has the shape {arrays[name].shape}, not {shape}. {remedy}")
        check_finite(f"the data's `{name}`", arrays[name])


def check_activation(value: Any) -> None:
    if not callable(value) or isinstance(value, nn.Module):
        raise ValueError(f"`activation_fn` must be a module class such as torch.nn.ReLU, not {value!r}")

"""YAML files and numbers as people type them. What could be read in two ways is an error."""

import re
from pathlib import Path
from typing import Any

import yaml

from sb3_pbvf.checks import check_keys

_NUMBER = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+))([eE][-+]?\d+| ?[kKM])?")
# 20.000 and 2.500k; 20,000, 20 000, 0,99 and 1:30; and 020, which YAML takes for octal.
_AMBIGUOUS = re.compile(r"[-+]?([1-9]\d{0,2}\.\d\d0|\d+(\.\d{3}){2,}|[\d.]+([,'’:\s][\d.]+)+|0\d[\d_]*) ?[kKM]?")
_ADVICE = "Write numbers without separators or padding zeros, such as 20000, 20_000, 20k or 0.5"


def _number(text: str) -> int | float | None:
    """None if the text is not a number."""
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError(f"{text!r} is ambiguous. {_ADVICE}")
    if not (match := _NUMBER.fullmatch(text)):
        return None
    digits, suffix = match[1].replace("_", ""), (match[2] or "").strip()
    value = float(digits + {"k": "e3", "K": "e3", "M": "e6"}.get(suffix, suffix))
    return int(value) if value.is_integer() and (suffix or "." not in digits) else value


def count(name: str, value: Any) -> int:
    """A whole number as people type it: 20000, 20_000, 2e4 or 20k."""
    try:
        number = _number(str(value).strip())
    except ValueError as error:
        raise ValueError(f"`{name}`: {error}") from None
    if number is None or number < 1 or not float(number).is_integer():
        raise ValueError(f"`{name}` must be a whole number above zero, such as 20000, 2e4 or 20k, not {value!r}")
    return int(number)


def as_arguments(value: Any) -> Any:
    """Arguments of an algorithm, in which a quoted number is a number and Python's ``None`` is null."""
    if isinstance(value, dict):
        return {key: as_arguments(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(as_arguments, value))
    if isinstance(value, str) and (number := _number(value)) is not None:
        return number
    return None if value == "None" else value


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and not node.style:
            try:
                number = _number(node.value)
            except ValueError as error:
                raise yaml.MarkedYAMLError(problem=str(error), problem_mark=node.start_mark) from None
            if number is not None:
                return number
        return super().construct_object(node, deep)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            name = str(key.value)
            # In braces, the comma of `steps: 2,500` begins a key named 500.
            if re.fullmatch(r"[\d.]+[kKM]?", name):
                raise yaml.MarkedYAMLError(problem=f"{name} is no name. {_ADVICE}", problem_mark=key.start_mark)
            if name in seen:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return node


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return yaml.load(file, _Loader)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error


def check_types(what: str, given: Any, types: dict[str, Any]) -> None:
    """Require a mapping whose keys are known, and whose values have their keys' types."""
    if not isinstance(given, dict):
        raise ValueError(f"Expected `key: value` pairs for {what}, not {given!r}")
    check_keys(what, given, types)
    words = {dict: "`key: value` pairs", list: "a list", str: "text", bool: "true or false"}
    for key, value in given.items():
        if not isinstance(value, types[key]):
            raise ValueError(f"`{key}` of {what} must be {words.get(types[key], 'a number')}, not {value!r}")

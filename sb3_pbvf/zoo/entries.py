"""Reads a config, and finds an environment's entry in it."""

import difflib
import importlib
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from sb3_pbvf.zoo.config import NUMBER, check_grouping


class _Loader(yaml.SafeLoader):
    """Refuses what YAML would misread in silence."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if not node.style and re.fullmatch(r"[-+]?0\d+", node.value):
            problem = f"{node.value} is octal in YAML: write numbers without leading zeros or commas"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = []
        for key, value in node.value:
            if key.value in seen and key.value != "<<":
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.append(key.value)
            for item in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if isinstance(item, yaml.ScalarNode):
                    check_grouping(str(key.value), item.value)
        return node


# YAML 1.1 takes 1e-3 and None for text. These come after its own rules, so integers stay integers.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"{NUMBER}$"), list("+-.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])


def _load(config: str) -> Any:
    path = Path(config)
    if path.suffix.lower() == ".py":
        names: dict[str, Any] = {}
        exec(compile(path.read_bytes(), config, "exec"), names)
    elif path.suffix.lower() in (".yml", ".yaml") or path.is_file():
        try:
            with path.open("rb") as file:
                return yaml.load(file, _Loader)
        except yaml.reader.ReaderError as error:
            raise ValueError(f"Cannot read {config}: save it as UTF-8. {error}") from None
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"Cannot read {config}: {error}") from None
    elif all(part.isidentifier() for part in config.split(".")):
        names = vars(importlib.import_module(config))
    else:
        raise FileNotFoundError(f"There is no config file {config}")
    if "hyperparams" not in names:
        raise ValueError(f"{config} must define a dict named `hyperparams`")
    return names["hyperparams"]


def read_entry(config: str, env_id: str, fallback: str, keys: list[str]) -> dict[str, Any]:
    """The entry for ``env_id``, or else that named ``fallback``. ``keys`` are the names of the hyperparameters."""
    entries = _load(config)
    layout = f"Write `{env_id}:` or `{fallback}:`, and indent its `key: value` lines below it"
    if not entries or not isinstance(entries, dict):
        raise ValueError(f"{config} {'has no entries' if entries else 'is empty'}. {layout}")
    for key, value in entries.items():
        # A value that an entry shares is there as a YAML anchor.
        if key in keys and not any(isinstance(entry, dict) and entry.get(key) == value for entry in entries.values()):
            raise ValueError(f"`{key}` in {config} belongs to no environment. {layout}")
    name = env_id
    if name not in entries:
        unknown = {str(key).lower(): key for key in entries if key not in gym.registry}
        for close in difflib.get_close_matches(env_id.lower(), unknown, 1, 0.8):
            raise ValueError(f"{config} has no entry for {env_id}, and {unknown[close]!r} is no environment. {layout}")
        name = fallback
    if name not in entries:
        raise ValueError(f"{config} has no entry for {env_id}, only for {', '.join(map(str, entries))}. {layout}")
    if not isinstance(entries[name], dict | None):
        raise ValueError(f"`{name}` in {config} must hold `key: value` lines, not {entries[name]!r}")
    print(f"Using the entry `{name}` of {config}")
    return dict(entries[name] or {})

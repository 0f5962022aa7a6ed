"""A Griffe extension that documents every argument of a class, as ``help()`` does, without importing the package."""

import re
from typing import Any

import griffe

_ENTRY = re.compile(r"^:param (\w+):.*(\n    .*)*", re.MULTILINE)


class InheritedArguments(griffe.Extension):
    """The source explains each argument once, in the nearest class that has it."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring is None or "__init__" not in cls.members:
            return
        docs = [own.docstring.value for own in [*reversed(cls.mro()), cls] if own.docstring]
        entries = {entry[1]: entry[0] for entry in _ENTRY.finditer("\n".join(docs))}
        names = [parameter.name for parameter in cls.parameters]
        inherited = [entries[name] for name in names if name in entries]
        own = [entry[0] for entry in _ENTRY.finditer(cls.docstring.value) if entry[1] not in names]
        summary = cls.docstring.value.partition(":param")[0].rstrip()
        cls.docstring.value = "\n".join([summary, "", *inherited, *own])

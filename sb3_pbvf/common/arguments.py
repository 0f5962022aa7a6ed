"""The arguments of a class, also those that it inherits."""

import inspect
import re


def argument_names(cls: type) -> list[str]:
    """All that a class takes by name, also those arguments that it passes on as ``**kwargs``."""
    names: list[str] = []
    for own in cls.__mro__[:-1]:
        if "__init__" in vars(own):
            parameters = list(inspect.signature(vars(own)["__init__"]).parameters.values())[1:]
            names += [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
            if all(each.kind is not each.VAR_KEYWORD for each in parameters):
                break
    return list(dict.fromkeys(names))


def full_docstring(cls: type) -> str:
    """A class's docstring with an entry for every argument. Each is written once, in the nearest class that has it."""
    docs = [inspect.cleandoc(own.__doc__ or "") for own in reversed(cls.__mro__[:-1])]
    entries = {own[1]: own[0] for own in re.finditer(r"^:param (\w+):.*(\n    .*)*", "\n".join(docs), re.MULTILINE)}
    summary = docs[-1].partition(":param")[0].rstrip()
    return "\n".join([summary, "", *(entries[name] for name in argument_names(cls) if name in entries)])

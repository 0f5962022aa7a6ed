"""
A digest of the code that a class or function can reach.

It follows names, from definition to definition and through imports. So comments, docstrings, layout and unrelated
definitions in the same file do not count.
"""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

#: These count by their feature release, and not by their code.
LIBRARIES = ("cma", "gymnasium", "mujoco", "sb3_contrib", "stable_baselines3")
_EVERYTHING = "*"
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def release(library: str) -> str:
    return ".".join(version(library).split(".")[:2])


def _spec(module: str) -> Any:
    """None unless ``module`` names one: an import may be optional, or name something inside a module."""
    try:
        return importlib.util.find_spec(module)
    except ImportError, ValueError:
        return None


@functools.cache
def _statements(module: str) -> list[ast.stmt]:
    """Read once, so that a worker describes the code that it imported, and not a later edit."""
    spec = _spec(module)
    has_source = spec is not None and str(spec.origin).endswith(".py")
    # Stray escapes in a third party's docstrings are nothing that the user could act on.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        tree = ast.parse(spec.loader.get_source(module) if has_source else "")
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [own for own in body if not (isinstance(own, ast.Expr) and isinstance(own.value, ast.Constant))]
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.ImportFrom):
            node.module = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
            node.level = 0
    # One import per name, so that importing one more changes none of the others.
    statements: list[ast.stmt] = []
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            statements += [ast.ImportFrom(node.module, [alias], 0) for alias in node.names]
        elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
            statements.append(node)
    return statements


def _defined(statement: ast.stmt) -> set[str] | None:
    """The names that a statement defines; None if it may do more than that."""
    if isinstance(statement, _DEFINITIONS):
        return None if statement.decorator_list else {statement.name}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        names = {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
        return None if _EVERYTHING in names else names
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        nodes = [node for target in targets for node in ast.walk(target)]
        if not any(isinstance(node, (ast.Attribute, ast.Subscript)) for node in nodes):
            return {node.id for node in nodes if isinstance(node, ast.Name)}
    return None


def _registers(statement: ast.stmt) -> bool:
    """A registration counts through the environment's spec, so that registering another changes nothing."""
    calls = [node.value for node in [statement, *getattr(statement, "body", [])] if isinstance(node, ast.Expr)]
    return any(isinstance(call, ast.Call) and ast.unparse(call.func).endswith("register") for call in calls)


def _references(module: str, statement: ast.stmt) -> Iterator[tuple[str, str]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield module, node.id
        elif isinstance(node, ast.Import):
            yield from ((alias.name, _EVERYTHING) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield str(node.module), alias.name
                yield f"{node.module}.{alias.name}", _EVERYTHING


@functools.cache
def _is_local(package: str) -> bool:
    """Whether it is neither Python's own nor installed, and so may be edited."""
    spec = None if package in sys.stdlib_module_names else _spec(package)
    places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
    installed = (*site.getsitepackages(), site.getusersitepackages())
    return any(place and not place.startswith(installed) for place in places)


@functools.cache
def _reach(roots: frozenset[tuple[str, str]]) -> tuple[str, frozenset[str]]:
    """The digest of the statements that these (module, name) pairs reach, and the libraries that they use."""
    followed = {module.partition(".")[0] for module, _ in roots} - sys.stdlib_module_names | {"sb3_pbvf"}
    pending, seen, reached, libraries = set(roots), set(), set(), set()
    while pending:
        seen.add(reference := pending.pop())
        module, name = reference
        if (package := module.partition(".")[0]) in LIBRARIES:
            libraries.add(package)
        elif package in followed or _is_local(package):
            for place, statement in enumerate(_statements(module)):
                if (module, place) in reached:
                    continue
                defined = _defined(statement)
                if name == _EVERYTHING or (not _registers(statement) if defined is None else name in defined):
                    reached.add((module, place))
                    pending |= set(_references(module, statement)) - seen
    code = "\n".join(ast.unparse(_statements(module)[place]) for module, place in sorted(reached))
    return digest(code), frozenset(libraries)


def describe(objects: Iterable[Any]) -> dict[str, str]:
    """The digest of the code behind classes and functions, and the release of each library that it uses."""
    roots = set()
    for own in objects:
        for part in getattr(own, "__mro__", [own]):
            name = part.__qualname__.partition(".")[0]
            roots.add((part.__module__, _EVERYTHING if name == "<lambda>" else name))
    code, libraries = _reach(frozenset(roots))
    return {"code": code} | {name: release(name) for name in sorted(libraries)}

"""A user's module, and the pipelines and periodic jobs in it."""

import ast
import importlib
import inspect
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from barrow.engine.pipeline import Pipeline
from barrow.errors import ConfigError
from barrow.schedule import Periodic

Item = Pipeline[Any] | Periodic


class NoSuchModule(ConfigError):
    pass


def imported(name: str) -> ModuleType:
    """`name` is dotted, or a path from the working directory."""
    dotted = name.removesuffix(".py").removeprefix("./").rstrip("/").replace("/", ".")
    if not all(part.isidentifier() for part in dotted.split(".")):
        raise NoSuchModule(f"{name!r} is not a module's name, as in module:attribute")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        return importlib.import_module(dotted)
    except ModuleNotFoundError as error:
        kind = NoSuchModule if _is_within(dotted, error.name or "") else ConfigError
        raise kind(f"cannot import {dotted} from here: {error}") from None


def item(module: ModuleType, name: str) -> Item:
    """The one of that name, which the module may have imported."""
    found = getattr(module, name, None)
    if not isinstance(found, Pipeline | Periodic):
        found = (known := dict(_contents(module, set()))).get(name)
        if found is None:
            raise ConfigError(
                f"{module.__name__} has no pipeline {name}; it has {', '.join(known) or 'none'}"
            )
    if isinstance(found, Pipeline):
        found.name = name
    return found


def items(module: ModuleType) -> list[Item]:
    """All that the module declares. A periodic job that belongs to one of its pipelines comes with that."""
    found: dict[Item, None] = {}
    for name, each in _contents(module, _foreign_names(module)):
        if isinstance(each, Pipeline) and each not in found:
            each.name = name
        found[each] = None
    if not found:
        others = ", ".join(dict(_contents(module, set())))
        fix = f"list what it imports in __all__ to run that: {others}" if others else "name one that does"
        raise ConfigError(f"the module {module.__name__} declares no pipeline or periodic job; {fix}")
    owned = [job for each in found if isinstance(each, Pipeline) for job in each.periodic]
    return [each for each in found if each not in owned]


def declarations(module: ModuleType) -> dict[str, Item]:
    return dict(_contents(module, _foreign_names(module)))


def _contents(module: ModuleType, skipped: set[str]) -> Iterator[tuple[str, Item]]:
    """Its attributes by their names, and then those in its lists and dicts by their own."""
    values = {name: value for name, value in vars(module).items() if name not in skipped}
    yield from ((name, value) for name, value in values.items() if isinstance(value, Pipeline | Periodic))
    for value in values.values():
        if type(value) in (list, tuple, dict):
            members = value.values() if type(value) is dict else value
            yield from ((each.name, each) for each in members if isinstance(each, Pipeline | Periodic))


def _foreign_names(module: ModuleType) -> set[str]:
    """What it imports from outside itself, and does not export. It may only be enqueueing on those."""
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError):  # it has no source
        return set()
    names = {
        alias.asname or alias.name
        for node in _module_level(tree)
        if isinstance(node, ast.ImportFrom) and not _is_within(_origin(node, module), module.__name__)
        for alias in node.names
    }
    return names - set(getattr(module, "__all__", ()))


def _module_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield child
            yield from _module_level(child)


def _origin(node: ast.ImportFrom, module: ModuleType) -> str:
    name = "." * node.level + (node.module or "")
    try:
        return resolve_name(name, module.__package__)
    except ImportError:  # a relative import that the module tries, and does without
        return name


def _is_within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")

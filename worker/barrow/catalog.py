"""Finding pipelines and periodic jobs by the names that users type."""

import importlib
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from barrow.config import settings
from barrow.engine.pipeline import Pipeline
from barrow.errors import ConfigError
from barrow.schedule import Periodic

Item = Pipeline[Any] | Periodic


def load(names: Iterable[str] | None = None) -> list[Item]:
    """Each name is a built-in pipeline's, or `module:attribute`. With none, BARROW_PIPELINES gives them."""
    specs = dict.fromkeys(map(full_name, names or settings().pipelines))
    items = list(dict.fromkeys(_own(spec) if ":" in spec else _built_in(spec) for spec in specs))
    seen = [item.name for item in items]
    for name in {name for name in seen if seen.count(name) > 1}:
        raise ConfigError(f"two pipelines are named {name}: rename one of them")
    return items


def find(name: str) -> Pipeline[Any]:
    (item,) = load([name])
    if not isinstance(item, Pipeline):
        raise ConfigError(f"{name} is a periodic job, not a pipeline: `barrow trigger` runs it")
    return item


def find_periodic(name: str) -> Periodic:
    owner = next((built_in for built_in in _built_ins() if name.startswith(f"{built_in}-")), None)
    items = load([name] if ":" in name else [owner] if owner else None)
    jobs = [job for item in items for job in ([item] if isinstance(item, Periodic) else item.periodic)]
    for job in jobs:
        if job.name == name or (":" in name and job in items):
            return job
    known = ", ".join(job.name for job in jobs) or "none"
    raise ConfigError(f"there is no periodic job {name}: give module:attribute, or one of these: {known}")


def full_name(name: str) -> str:
    """`emails` stands for the `shop:emails` in BARROW_PIPELINES."""
    return next((spec for spec in settings().pipelines if spec.partition(":")[2] == name), name)


def _built_ins() -> list[str]:
    package = importlib.import_module("barrow.pipelines")
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(package.__path__)]


def _built_in(name: str) -> Pipeline[Any]:
    if name.lower().replace("_", "-") not in _built_ins():
        raise ConfigError(
            f"there is no pipeline {name}: give module:attribute, or one of {', '.join(_built_ins())}"
        )
    built: Pipeline[Any] = importlib.import_module(
        f"barrow.pipelines.{name.lower().replace('-', '_')}"
    ).build()
    return built


def _own(spec: str) -> Item:
    module_name, _, attribute = spec.partition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise ConfigError(f"{spec} is not of the form module:attribute")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ConfigError(f"cannot import {module_name} from here: {error}") from None
    item = getattr(module, attribute, None)
    if not isinstance(item, Pipeline | Periodic):
        found = [name for name, value in vars(module).items() if isinstance(value, Pipeline | Periodic)]
        raise ConfigError(f"{module_name} has no pipeline {attribute}; it has {', '.join(found) or 'none'}")
    if isinstance(item, Pipeline):
        item.name = attribute
    return item

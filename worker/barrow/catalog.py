"""Finding pipelines and periodic jobs by the names that users type."""

import importlib
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from barrow import modules
from barrow.config import settings
from barrow.engine.pipeline import Pipeline
from barrow.errors import ConfigError
from barrow.modules import Item as Item
from barrow.schedule import Periodic


def load(names: Iterable[str] | None = None) -> list[Item]:
    """Each name is a built-in pipeline's, `module:attribute`, or a module; by default, BARROW_PIPELINES."""
    specs = dict.fromkeys(map(full_name, names or settings().pipelines))
    items = list(dict.fromkeys(item for spec in specs for item in _items(spec)))
    seen = [item.name for item in items]
    for name in {name for name in seen if seen.count(name) > 1}:
        raise ConfigError(f"two pipelines are named {name}: rename one of them")
    return items


def find(name: str) -> Pipeline[Any]:
    items = load([_configured_spec(name) or name])
    if len(items) > 1:
        raise ConfigError(f"{name} is a module: name one of {', '.join(f'{name}:{i.name}' for i in items)}")
    if not isinstance(items[0], Pipeline):
        raise ConfigError(f"{name} is a periodic job, not a pipeline: `barrow trigger` runs it")
    return items[0]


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
    """`emails` stands for `shop:emails`, if BARROW_PIPELINES has that or `shop`."""
    return name if name in settings().pipelines else _configured_spec(name) or name


def built_in_name(spec: str) -> str | None:
    name = spec.lower().replace("_", "-")
    return name if name in _built_ins() else None


def _configured_spec(name: str) -> str | None:
    for spec in settings().pipelines:
        if spec.partition(":")[2] == name:
            return spec
        if ":" not in spec + name and not built_in_name(spec):
            with suppress(ConfigError):  # that module may not be the one that is wanted
                if name in modules.declarations(modules.imported(spec)):
                    return f"{spec}:{name}"
    return None


def _built_ins() -> list[str]:
    package = importlib.import_module("barrow.pipelines")
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(package.__path__)]


def _items(spec: str) -> list[Item]:
    if ":" in spec:
        module, _, attribute = spec.partition(":")
        return [modules.item(modules.imported(module), attribute)]
    if name := built_in_name(spec):
        return [importlib.import_module(f"barrow.pipelines.{name.replace('-', '_')}").build()]
    try:
        return modules.items(modules.imported(spec))
    except modules.NoSuchModule:
        known = ", ".join(_built_ins())
        raise ConfigError(
            f"there is no pipeline or module {spec}: give a module, module:attribute, or one of {known}"
        ) from None

"""The three ways to declare a pipeline."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, get_args, get_origin, get_type_hints

from sqlalchemy import Connection, Table

from barrow.codec import Codec
from barrow.database.queries import Query
from barrow.database.transactions import Isolation, checked_isolation
from barrow.engine import inbox
from barrow.engine.jobs import Job
from barrow.engine.outcomes import RetryPolicy
from barrow.engine.pipeline import Pipeline, Servable
from barrow.engine.runners import run_coroutines, run_functions
from barrow.engine.source import Source
from barrow.engine.writers import Writer, run_transactions
from barrow.errors import ConfigError
from barrow.resources import Resource

M = TypeVar("M")


class Options(TypedDict, total=False):
    """What every kind of pipeline takes. docs/pipelines.md explains each."""

    name: str
    concurrency: int
    retry: RetryPolicy
    timeout: float
    key: Callable[[Any], object]
    retry_count: str
    claim_ahead: bool
    max_jobs: int
    error_pause: float
    tables: Sequence[Table]
    resources: Sequence[Resource[Any]]
    periodic: Sequence[Servable]
    on_start: Callable[[Connection], object]
    on_dead: Callable[[Job[Any], str, Connection], object]
    on_replay: Callable[[list[Any]], object]
    log_fields: Callable[[Any], Mapping[str, object]]


class WriterOptions(Options, total=False):
    """What `transactional` and `batched` take besides."""

    isolation: Isolation
    prefetch: Callable[[list[Job[Any]]], Sequence[Query]]
    after_commit: Callable[[list[Job[Any]]], object] | None


class _ForJob(Protocol):
    def __call__(self, handler: Callable[[Job[M]], object], /) -> Pipeline[M]: ...


class _ForJobInTransaction(Protocol):
    def __call__(self, handler: Callable[[Job[M], Connection], None], /) -> Pipeline[M]: ...


class _ForBatch(Protocol):
    def __call__(self, handler: Callable[[list[Job[M]], Connection], None], /) -> Pipeline[M]: ...


def pipeline(source: Source, **options: Unpack[Options]) -> _ForJob:
    """Run `handler(job)` for each message, at least once. A plain `def` runs in a thread."""
    _check_options(source, options, Options)

    def declare(handler: Callable[[Job[M]], Any], /) -> Pipeline[M]:
        run = run_coroutines if is_async(handler) else run_functions
        return _pipeline(source, handler, ["job"], run_jobs=partial(run, handler), **options)

    return declare


def transactional(source: Source, **options: Unpack[WriterOptions]) -> _ForJobInTransaction:
    """Run `handler(job, db)` for each message, in a transaction of its own. Its writes happen once."""
    _check_options(source, options, WriterOptions)

    def declare(handler: Callable[[Job[M], Connection], None], /) -> Pipeline[M]:
        return _writing(source, handler, batched=False, **options)

    return declare


def batched(source: Source, *, size: int = 500, **options: Unpack[WriterOptions]) -> _ForBatch:
    """Run `handler(jobs, db)` for up to `size` messages at a time. Each one's writes happen once."""
    _check_options(source, options, WriterOptions)
    options.setdefault("concurrency", 2)

    def declare(handler: Callable[[list[Job[M]], Connection], None], /) -> Pipeline[M]:
        return _writing(source, handler, batched=True, slot_size=size, **options)

    return declare


def is_async(function: Any) -> bool:
    """Also for an `async def` behind a decorator, and for an object with an async `__call__`."""
    forms = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, forms))


def _check_options(source: Source, options: Options, known: type) -> None:
    if not hasattr(source, "consumer"):
        raise ConfigError(f'a pipeline needs a source, such as barrow.RedisList("emails"), not {source!r}')
    for name in [name for name, value in options.items() if is_async(value)]:
        raise ConfigError(f"{name} is not awaited, so declare it with a plain def")
    for name in options.keys() - known.__annotations__:
        raise ConfigError(f"a pipeline has no option {name!r}; it has {', '.join(known.__annotations__)}")


def _writing(
    source: Source, handler: Callable[..., object], *, batched: bool, **fields: Any
) -> Pipeline[Any]:
    if is_async(handler):
        raise ConfigError("a handler that writes runs in a thread: use a plain def")
    isolation = checked_isolation(fields.pop("isolation", None))
    writer = Writer(
        handler, batched, isolation, fields.pop("prefetch", None), fields.pop("after_commit", None)
    )
    fields["tables"] = [inbox.table, *fields.get("tables", ())]
    parameters = ["jobs" if batched else "job", "db"]
    return _pipeline(source, handler, parameters, run_jobs=partial(run_transactions, writer), **fields)


def _pipeline(
    source: Source, handler: Callable[..., object], parameters: list[str], **fields: Any
) -> Pipeline[Any]:
    name = fields.setdefault("name", getattr(handler, "__name__", source.address))
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise ConfigError(f"{name} has a yield, so calling it would not run it")
    try:
        inspect.signature(handler).bind(*parameters)
    except TypeError:
        raise ConfigError(f"{name} has to take ({', '.join(parameters)})") from None
    try:
        codec = Codec(_message_type(handler))
    except (TypeError, NameError) as error:
        raise ConfigError(f"{name}: cannot read its messages: {error}") from None
    return Pipeline(source=source, codec=codec, **fields)


def _message_type(handler: Callable[..., object]) -> Any:
    """The M of a first parameter that is a Job[M] or a list of them. Without one, any JSON will do."""
    first = next(iter(inspect.signature(handler).parameters.values()))
    if first.annotation is first.empty:
        return Any
    function = inspect.unwrap(handler.func if isinstance(handler, partial) else handler)
    only_first = SimpleNamespace(__annotations__={"job": first.annotation})
    hint = get_type_hints(only_first, getattr(function, "__globals__", {}), include_extras=True)["job"]
    if get_origin(hint) in (list, Sequence):
        hint = get_args(hint)[0]
    if hint in (Job, Any):
        return Any
    if get_origin(hint) is not Job:
        raise TypeError(f"annotate `{first.name}` with barrow.Job[YourMessage], not {hint!r}")
    return get_args(hint)[0]

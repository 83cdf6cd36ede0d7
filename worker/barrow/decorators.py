"""The three ways to declare a pipeline."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar, Unpack

from sqlalchemy import Connection, Table

from barrow.codec import Codec
from barrow.database.queries import Query
from barrow.database.transactions import Isolation, checked_isolation
from barrow.durations import Duration, to_seconds
from barrow.engine import inbox
from barrow.engine.calls import completing
from barrow.engine.jobs import Job
from barrow.engine.outcomes import RetryPolicy
from barrow.engine.pipeline import Pipeline, Servable
from barrow.engine.runners import run_calls
from barrow.engine.source import Source
from barrow.engine.writers import Writer, run_transactions
from barrow.errors import ConfigError
from barrow.resources import Resource
from barrow.signatures import has_yield, is_async, message_type, takes
from barrow.writing import with_db

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

M = TypeVar("M")
Db = TypeVar("Db", bound="Connection | Session")

_MAY_YIELD = ("prefetch", "log_fields")  # barrow iterates over what these return
# From the forms that users may give to the one that the engine takes.
_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "timeout": to_seconds,
    "error_pause": to_seconds,
    "on_start": partial(with_db, position=0),
    "on_dead": partial(with_db, position=2),
    "on_replay": completing,
}


class Options(TypedDict, total=False):
    """What every kind of pipeline takes. docs/pipelines.md explains each."""

    name: str
    concurrency: int
    retry: RetryPolicy
    timeout: Duration
    key: Callable[[Any], object]
    retry_count: str
    claim_ahead: bool
    max_jobs: int
    error_pause: Duration
    tables: Sequence[Table]
    resources: Sequence[Resource[Any]]
    periodic: Sequence[Servable]
    on_start: Callable[[Any], object]
    on_dead: Callable[[Job[Any], str, Any], object]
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
    def __call__(self, handler: Callable[[Job[M], Db], None], /) -> Pipeline[M]: ...


class _ForBatch(Protocol):
    def __call__(self, handler: Callable[[list[Job[M]], Db], None], /) -> Pipeline[M]: ...


def pipeline(source: Source, **options: Unpack[Options]) -> _ForJob:
    """Run `handler(job)` for each message, at least once. A plain `def` runs in a thread."""
    _check_options(source, options, Options)

    def declare(handler: Callable[[Job[M]], Any], /) -> Pipeline[M]:
        return _pipeline(source, handler, ["job"], run_jobs=partial(run_calls, handler), **options)

    return declare


def transactional(source: Source, **options: Unpack[WriterOptions]) -> _ForJobInTransaction:
    """Run `handler(job, db)` for each message, in a transaction of its own. Its writes happen once."""
    _check_options(source, options, WriterOptions)

    def declare(handler: Callable[[Job[M], Db], None], /) -> Pipeline[M]:
        return _writing(source, handler, batched=False, **options)

    return declare


def batched(source: Source, *, size: int = 500, **options: Unpack[WriterOptions]) -> _ForBatch:
    """Run `handler(jobs, db)` for up to `size` messages at a time. Each one's writes happen once."""
    _check_options(source, options, WriterOptions)
    options.setdefault("concurrency", 2)

    def declare(handler: Callable[[list[Job[M]], Db], None], /) -> Pipeline[M]:
        return _writing(source, handler, batched=True, slot_size=size, **options)

    return declare


def _check_options(source: Source, options: Mapping[str, Any], known: type) -> None:
    if not hasattr(source, "consumer"):
        raise ConfigError(f'a pipeline needs a source, such as barrow.RedisList("emails"), not {source!r}')
    for name in [name for name, value in options.items() if is_async(value)]:
        raise ConfigError(f"{name} is not awaited, so declare it with a plain def")
    for name in [name for name, value in options.items() if has_yield(value) and name not in _MAY_YIELD]:
        raise ConfigError(f"{name} has a yield, so calling it would not run it")
    for name in options.keys() - known.__annotations__:
        raise ConfigError(f"a pipeline has no option {name!r}; it has {', '.join(known.__annotations__)}")


def _writing(
    source: Source, handler: Callable[..., object], *, batched: bool, **fields: Any
) -> Pipeline[Any]:
    if is_async(handler):
        raise ConfigError("a handler that writes runs in a thread: use a plain def")
    isolation = checked_isolation(fields.pop("isolation", None))
    writer = Writer(
        with_db(handler, 1),
        batched,
        isolation,
        fields.pop("prefetch", None),
        fields.pop("after_commit", None),
    )
    fields["tables"] = [inbox.table, *fields.get("tables", ())]
    parameters = ["jobs" if batched else "job", "db"]
    return _pipeline(source, handler, parameters, run_jobs=partial(run_transactions, writer), **fields)


def _pipeline(
    source: Source, handler: Callable[..., object], parameters: list[str], **fields: Any
) -> Pipeline[Any]:
    name = fields.setdefault("name", getattr(handler, "__name__", source.address))
    if has_yield(handler):
        raise ConfigError(f"{name} has a yield, so calling it would not run it")
    if not takes(handler, len(parameters)):
        raise ConfigError(f"{name} has to take ({', '.join(parameters)})")
    try:
        codec = Codec(message_type(handler))
    except (TypeError, NameError) as error:
        raise ConfigError(f"{name}: cannot read its messages: {error}") from None
    for option, adapt in _ADAPTERS.items():
        if fields.get(option) is not None:
            fields[option] = adapt(fields[option])
    return Pipeline(handler=handler, source=source, codec=codec, **fields)

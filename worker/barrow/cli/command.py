"""What every command shares: settings checked first, and a mistake told in one line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

import click

from barrow.errors import BarrowError, Unavailable
from barrow_domain.toml_file import BadFile

_ADDRESSES = {"Redis": "BARROW_REDIS_URL", "the database": "BARROW_DATABASE_URL"}


class Command(click.Command):
    """Ends with one line and status 1 on a BarrowError. Anything else is a bug, and keeps its traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            _start_logging()
            return super().invoke(ctx)
        except (BarrowError, BadFile) as error:
            raise _mistake(error) from None
        except ExceptionGroup as group:
            if group.split(BarrowError)[1] is not None:
                raise
            raise _mistake(group) from None


@contextmanager
def explaining_refusals(
    fix: str = "if a table is missing, run `barrow migrate --app-tables`",
) -> Iterator[None]:
    """Makes a mistake of a statement that the database refuses, as for a missing table or privilege."""
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise BarrowError(f"the database refused: {cause}; {fix}") from None


def _start_logging() -> None:
    import structlog

    from barrow import config, logs

    logs.configure()
    sys.excepthook = _print_traceback
    for name, nearest in config.unknown_variables().items():
        structlog.get_logger().warning(f"{name} is not a setting: did you mean {nearest}?")


def _print_traceback(_kind: type[BaseException], error: BaseException, _frames: TracebackType | None) -> None:
    import traceback

    from barrow.redaction import redact

    sys.stderr.write(redact("".join(traceback.format_exception(error))))


def _mistake(error: Exception) -> click.ClickException:
    return click.ClickException("; ".join(dict.fromkeys(_causes(error))))


def _causes(error: Exception) -> list[str]:
    from barrow.redaction import redact

    if isinstance(error, ExceptionGroup):
        return [cause for inner in error.exceptions for cause in _causes(inner)]
    cause = " ".join(redact(str(error)).splitlines())
    if isinstance(error, Unavailable) and error.store in _ADDRESSES:
        cause = f"{cause.rstrip('.')}; check that it is running, and {_ADDRESSES[error.store]}"
    return [cause]

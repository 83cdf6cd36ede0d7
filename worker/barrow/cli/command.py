"""What every command shares: settings checked first, and a mistake told in one line."""

from typing import Any

import click

from barrow.errors import BarrowError


class Command(click.Command):
    """Ends with one line and status 1 on a BarrowError. Anything else is a bug, and keeps its traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            _start_logging()
            return super().invoke(ctx)
        except BarrowError as error:
            raise _mistake(error) from None
        except ExceptionGroup as group:
            if group.split(BarrowError)[1] is not None:
                raise
            raise _mistake(group) from None


def _start_logging() -> None:
    import structlog

    from barrow import config, logs

    logs.configure()
    for name, nearest in config.unknown_variables().items():
        structlog.get_logger().warning(f"{name} is not a setting: did you mean {nearest}?")


def _mistake(error: Exception) -> click.ClickException:
    return click.ClickException("; ".join(dict.fromkeys(_causes(error))))


def _causes(error: Exception) -> list[str]:
    if isinstance(error, ExceptionGroup):
        return [cause for inner in error.exceptions for cause in _causes(inner)]
    return [" ".join(str(error).splitlines())]

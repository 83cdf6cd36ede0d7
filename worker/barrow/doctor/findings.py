"""What a check has to say."""

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy.exc import DBAPIError

from barrow.errors import BarrowError
from barrow_domain.toml_file import BadFile


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"  # it works, but something could be lost or refused
    FAIL = "FAIL"


class Finding(NamedTuple):
    level: Level
    text: str


def guarded(check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """A check's findings, ending with the mistake or outage that stopped it."""
    try:
        yield from check()
    except (BarrowError, BadFile) as error:
        yield Finding(Level.FAIL, " ".join(str(error).split()))
    except DBAPIError as error:
        yield Finding(Level.FAIL, f"the database refused: {str(error.orig).splitlines()[0]}")

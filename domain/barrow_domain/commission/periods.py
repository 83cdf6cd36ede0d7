"""A period is a calendar month, named like 2026-01. The names sort as the months do."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo

PATTERN = r"(?:19[7-9][0-9]|[2-8][0-9]{3})-(?:0[1-9]|1[0-2])"
BEFORE_ALL = "1969-12"
LAST = "8999-12"

_KEPT_IN_REDIS = timedelta(days=7)


def of(moment: datetime, zone: tzinfo | None) -> str:
    return current(moment.astimezone(zone))


def current(now: datetime) -> str:
    """`now` is in the zone of the periods."""
    return f"{now.year:04}-{now.month:02}"


def before(period: str) -> str:
    year, month = _year_and_month(period)
    return f"{year - 1:04}-12" if month == 1 else f"{year:04}-{month - 1:02}"


def after(period: str) -> str:
    year, month = _year_and_month(period)
    return f"{year + month // 12:04}-{month % 12 + 1:02}"


def between(first: str, last: str) -> Iterator[str]:
    """Both are included."""
    while first <= last:
        yield first
        first = after(first)


def start(period: str, zone: tzinfo | None) -> datetime:
    return datetime(*_year_and_month(period), 1, tzinfo=zone)


def end(period: str, zone: tzinfo | None) -> datetime:
    """Its last second."""
    return _second_before(start(after(period), zone))


def expiry(period: str, zone: tzinfo | None) -> datetime:
    """When its hashes expire."""
    return _second_before(start(after(period), zone) + _KEPT_IN_REDIS)


def _second_before(midnight: datetime) -> datetime:
    # Not by the wall clock, on which 23:59:59 may happen twice.
    return datetime.fromtimestamp(midnight.timestamp() - 1, midnight.tzinfo)


def _year_and_month(period: str) -> tuple[int, int]:
    year, month = period.split("-")
    return int(year), int(month)

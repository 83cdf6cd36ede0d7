"""Options that are spans of time."""

from datetime import timedelta


def in_seconds(span: float | timedelta) -> float:
    """A `timedelta` of whole seconds gives an `int`. Anything else is left for the caller to check."""
    if not isinstance(span, timedelta):
        return span
    return span.total_seconds() if span.microseconds else span // timedelta(seconds=1)

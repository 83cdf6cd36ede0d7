"""Calling a handler or a hook with the kind of `db` that it asks for."""

from collections.abc import Callable
from typing import Any

from barrow.engine.calls import completed, completing
from barrow.signatures import session_class


def with_db(function: Callable[..., object], position: int) -> Callable[..., object]:
    """The function, to be called with a connection as its last argument, which is at `position`."""
    if (kind := session_class(function, position)) is None:
        return completing(function)
    from barrow.orm import session_on  # a program that only enqueues need not import the ORM

    def with_session(*arguments: Any) -> None:
        with session_on(arguments[-1], kind) as session:
            completed(function(*arguments[:-1], session))

    return with_session

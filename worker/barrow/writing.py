"""Calling a handler or a hook with the kind of `db` that it asks for."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from barrow.engine.calls import completed
from barrow.signatures import session_class


def with_db(function: Callable[..., object], position: int) -> Callable[..., None]:
    """The function, to be called with a connection as its last argument, which is at `position`."""
    kind = session_class(function, position)

    def with_session(*arguments: Any) -> None:
        assert kind
        with _orm().session_on(arguments[-1], kind) as session:
            completed(function(*arguments[:-1], session))

    def with_connection(*arguments: Any) -> None:
        _orm()  # it watches for a Session(db), even one that the handler imports late
        completed(function(*arguments))

    return with_session if kind else with_connection


@cache
def _orm() -> Any:
    """Imported by the first job, so that a process which only enqueues does not pay for it."""
    return import_module("barrow.orm")

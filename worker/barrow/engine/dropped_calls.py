"""Failing a job whose decorator called its `async def` and then neither awaited nor returned the coroutine.

Such a call returns None, as one that worked does. Only Python's "never awaited" warning tells them apart.
"""

import gc
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from barrow.engine.calls import complete
from barrow.signatures import async_layers, is_async

_dropped: ContextVar[list[str]] = ContextVar("barrow.dropped_calls")
_collector = threading.local()


def checked(handler: Callable[[Any], object]) -> Callable[[Any], object]:
    """The handler, failing if it drops the coroutine of a function that it decorates."""
    inner = [each.__qualname__ for each in async_layers(handler) if hasattr(each, "__qualname__")]
    if not inner or not hasattr(handler, "__wrapped__"):
        return handler
    for name in inner:
        warnings.filterwarnings("error", f"coroutine '{re.escape(name)}' was never awaited", RuntimeWarning)
    # Python cannot raise that error where it arises, and gives it to this hook.
    if getattr(sys.unraisablehook, "func", None) is not _note:
        sys.unraisablehook = partial(_note, sys.unraisablehook)
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)

    def call(job: object) -> object:
        with _watching():
            return handler(job)

    async def call_and_await(job: object) -> None:
        with _watching():
            await complete(handler(job))

    return call_and_await if is_async(handler) else call


@contextmanager
def _watching() -> Iterator[None]:
    dropped: list[str] = []
    _dropped.set(dropped)
    yield
    if dropped:
        raise TypeError(f"{dropped[0]}: its decorator has to await it or return it")


def _note_collection(phase: str, _info: object) -> None:
    _collector.is_running = phase == "start"


def _note(earlier_hook: Callable[[Any], object], problem: Any) -> None:
    # What the garbage collector finds may be any job's, such as one that failed before it could await.
    dropped = None if getattr(_collector, "is_running", False) else _dropped.get(None)
    if dropped is not None and problem.exc_type is RuntimeWarning:
        dropped.append(str(problem.exc_value))
    else:
        earlier_hook(problem)

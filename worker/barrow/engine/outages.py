"""Waiting out a store that is down, with one log line when it goes and one when it is back."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import structlog
from sqlalchemy.exc import DBAPIError

from barrow.engine.threads import in_thread
from barrow.errors import Busy, Unavailable

T = TypeVar("T")
log = structlog.get_logger()

PAUSE_SECONDS = 0.5

_waiting_for: Counter[str] = Counter()


def is_down(store: str) -> bool:
    return _waiting_for[store] > 0


def stores_ever_down() -> set[str]:
    return set(_waiting_for)


async def outlast(call: Callable[[], Awaitable[T]], pause: float = PAUSE_SECONDS) -> T:
    """Repeat the call until its store answers."""
    try:
        return await call()
    except Unavailable as outage:
        return await wait_out(outage, call, pause)


async def persevere(table: str, chore: Callable[[], T]) -> T:
    """Repeat a chore in the database until it works. A missing grant must not end the worker."""

    async def attempt() -> T:
        while True:
            try:
                return await in_thread(chore, abandon=True)
            except Busy:
                await anyio.sleep(PAUSE_SECONDS)
            except DBAPIError as error:
                raise Unavailable(f"the table {table}", error.orig) from error

    return await outlast(attempt)


async def wait_out(outage: Unavailable, call: Callable[[], Awaitable[T]], pause: float = PAUSE_SECONDS) -> T:
    """The same, for an outage that is known already."""
    store = outage.store
    if not is_down(store):
        log.error("store is down; waiting for it", store=store, error=str(outage))
    _waiting_for[store] += 1
    try:
        while True:
            await anyio.sleep(pause)
            try:
                result = await call()
                break
            except Unavailable:
                continue
    finally:
        _waiting_for[store] -= 1
    if not is_down(store):
        log.info("store is back", store=store)
    return result

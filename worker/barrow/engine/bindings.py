"""Which store each queue's rows in the database belong to.

The inbox and the outbox know a queue only by its address, such as `list:emails`. So the first store that uses
an address is bound to it, and any other is refused. A store is known by its token, at whatever place.

A new token at a known place is either that store after it lost its data, or another whose URL is spelt the
same. It is another if the bound token is still seen afterwards, which is why running processes renew it.
"""

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import anyio
import sqlalchemy as sa
import structlog
from sqlalchemy.exc import DBAPIError

from barrow.config import setting
from barrow.database import database
from barrow.database.transactions import Transaction
from barrow.engine.outages import is_down
from barrow.engine.source import Identity, Source
from barrow.engine.threads import in_thread
from barrow.errors import BarrowError, ConfigError, Unavailable

log = structlog.get_logger()

_LOCK_SECONDS = 2
_SCREEN_EVERY_SECONDS = 30

# Times are on the database's clock.
table = sa.Table(
    "barrow_bindings",
    sa.MetaData(),
    sa.Column("queue", sa.Text, primary_key=True),
    sa.Column("token", sa.Text),
    sa.Column("places", sa.JSON),  # where the store has been reached
    sa.Column("rivals", sa.JSON),  # the other tokens found there, each with when it was first seen
    sa.Column("seen_at", sa.Double),  # the store had the token then, or later
    sa.Column("expires_at", sa.Double),  # renewed by running processes, even while the store is down
)
_INSERT = sa.text(
    "insert into barrow_bindings (queue, token, places, rivals, seen_at, expires_at)"
    " values (:queue, :token, '[]', '{}', 0, 0) on conflict do nothing"
)
_BINDING = sa.text(
    "select token, cast(places as text), cast(rivals as text), seen_at"
    " from barrow_bindings where queue = :queue"
)


class _Binding(NamedTuple):
    token: str
    places: list[str]
    rivals: dict[str, float]
    seen_at: float


class BoundElsewhere(ConfigError):
    def __init__(self, source: Source, identity: Identity, binding: Any) -> None:
        same = identity.place in binding.places
        other = "another one at the same address" if same else binding.places[-1]
        super().__init__(
            f"this process reaches {source.address} in {identity.place}, but its database serves that queue"
            f" for {other}, and the two would mix their messages. Give each deployment its own database or"
            " queue name; or, if the queue has moved here for good, run `barrow bind`"
        )


class Undecided(Unavailable):
    def __init__(self, source: Source, identity: Identity) -> None:
        cause = f"{identity.place} has lost its data, unless another deployment shows that it has that queue"
        super().__init__(f"the binding of {source.address}", cause)


@dataclass
class _Known:
    """What this process last found out. Threads share it, and only ever assign to its fields."""

    token: str | None = None
    confirmed_at: float = -math.inf
    screened_at: float = -math.inf


_known: "WeakKeyDictionary[Source, dict[object, _Known]]" = WeakKeyDictionary()


def applies_to(source: Source) -> bool:
    return getattr(source, "identify", None) is not None and bool(setting("database_url"))


def require(source: Source) -> None:
    """The same as `confirm`, but free if that has succeeded lately."""
    if applies_to(source) and time.monotonic() - _known_of(source).confirmed_at > setting("lease_seconds"):
        confirm(source)


def confirm(source: Source, *, force: bool = False) -> Identity:
    """Bind the address if it is free, or with `force`. Raises `BoundElsewhere` or `Undecided` if not."""
    known, asked_at = _known_of(source), time.monotonic()
    identity = _identify(source)
    with database().transaction(read_only=True) as db:
        binding = _read_through(db, source)
    if not (binding and binding.token == identity.token and identity.place in binding.places):
        known.confirmed_at = known.screened_at = -math.inf
        if refusal := _claim(source, identity, force):
            if _identify(source) == identity:
                raise refusal
            return confirm(source)  # the store lost its data just now
    known.token, known.confirmed_at, known.screened_at = identity.token, asked_at, asked_at
    return identity


def screen(db: sa.Connection, source: Source) -> None:
    """Refuse to write rows that another deployment would take for its own. In any doubt, allow it.

    It only reads, through the writer's connection, since that may hold the only lock or the last connection.
    """
    if not applies_to(source) or is_down(source.store):
        return
    known = _known_of(source)
    if time.monotonic() - known.screened_at < _SCREEN_EVERY_SECONDS:
        return
    refusal = None
    with suppress(BarrowError, DBAPIError):
        binding = _read_through(db, source)
        if binding and _is_another(binding, identity := _identify(source), known):
            refusal = BoundElsewhere(source, identity, binding)
    if refusal:
        raise refusal
    known.screened_at = time.monotonic()


async def keep(source: Source) -> None:
    """Renew the binding until cancelled. Raises `BoundElsewhere` if it is, or becomes, another store's."""
    while applies_to(source):
        try:
            await in_thread(_renew, source, abandon=True)
        except BoundElsewhere:
            raise
        except (BarrowError, DBAPIError) as error:  # whatever needs that store reports its outage
            log.debug("binding not renewed", queue=source.address, error=str(error))
        await anyio.sleep(setting("lease_seconds") / 2)


def _renew(source: Source) -> None:
    known, changes = _known_of(source), {"expires_at": _expiry()}
    with suppress(Unavailable):
        confirm(source)
    if known.token is None:
        return
    ours = sa.select(table.c.queue).where(table.c.queue == source.address, table.c.token == known.token)
    with database().transaction(lock_timeout=_LOCK_SECONDS) as db:
        if known.confirmed_at > -math.inf:
            seen_at = database().now - (time.monotonic() - known.confirmed_at)
            changes["seen_at"] = sa.case((seen_at > table.c.seen_at, seen_at), else_=table.c.seen_at)
        # A frozen process may hold the row, and must hold up no other.
        row = table.c.queue.in_(ours.with_for_update(skip_locked=True))
        db.execute(table.update().where(row).values(changes))


def _claim(source: Source, identity: Identity, force: bool) -> BarrowError | None:
    """Bind the address to this store, or give the reason why not."""
    known, token = _known_of(source), identity.token
    update = table.update().where(table.c.queue == source.address)
    with database().transaction(lock_timeout=_LOCK_SECONDS) as db:
        db.execute(_INSERT, {"queue": source.address, "token": token})
        binding = db.execute(sa.select(table).where(table.c.queue == source.address).with_for_update()).one()
        now = db.execute(sa.select(database().now)).scalar_one()
        places, rivals = binding.places, binding.rivals
        if binding.token != token:
            if force:
                places = []
            elif _is_another(binding, identity, known):
                return BoundElsewhere(source, identity, binding)
            elif known.token != binding.token and binding.expires_at > now:
                db.execute(update.values(rivals={token: now} | rivals))
                return Undecided(source, identity)
            rivals = {other: since for other, since in rivals.items() if other != token} | {binding.token: 0}
        places = list(dict.fromkeys([*places, identity.place]))
        db.execute(
            update.values(token=token, places=places, rivals=rivals, seen_at=now, expires_at=_expiry())
        )
    if binding.token != token:
        log.warning(
            "the queue is now bound to a new or emptied store", queue=source.address, at=identity.place
        )
    return None


def _is_another(binding: Any, identity: Identity, known: _Known) -> bool:
    """Whether this cannot be the bound store, even one that has lost its data."""
    if binding.token == identity.token:
        return False
    if identity.place not in binding.places:
        return True
    saw_it_change = known.token == binding.token
    return not saw_it_change and bool(binding.seen_at > binding.rivals.get(identity.token, math.inf))


def _read_through(db: sa.Connection, source: Source) -> _Binding | None:
    query = _BINDING, {"queue": source.address}
    if isinstance(db, Transaction):
        [rows] = db.run_queries([query])
    else:
        with db.begin_nested():  # a producer may have the right to the outbox alone
            rows = db.execute(*query).all()
    if not rows:
        return None
    token, places, rivals, seen_at = rows[0]
    return _Binding(token, json.loads(places), json.loads(rivals), seen_at)


def _known_of(source: Source) -> _Known:
    urls = setting("database_url"), setting("redis_url")  # a source follows them when they change
    return _known.setdefault(source, {}).setdefault(urls, _Known())


def _identify(source: Any) -> Identity:
    identify: Callable[[], Identity] = source.identify
    return identify()


def _expiry() -> sa.ColumnElement[float]:
    seconds: float = 2 * setting("lease_seconds")
    return database().now + seconds

"""The ids of jobs whose writes have committed. A row commits with those writes, or not at all."""

import hashlib
from collections.abc import Collection
from typing import Any

import anyio
import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from barrow.database import database
from barrow.engine.outages import persevere
from barrow.engine.source import Source

_DAY = 24 * 3600
_PRUNE_ROWS = 5_000

table = sa.Table(
    "barrow_inbox",
    sa.MetaData(),
    sa.Column("queue", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("expires_at", sa.BigInteger),
)

# All ids travel as one JSON array, which costs far less than a parameter each.
_RECORD = {
    "postgresql": sa.text(
        "insert into barrow_inbox (queue, id, expires_at)"
        " select :queue, value, date_part('epoch', now()) + :seconds"
        " from json_array_elements_text(cast(:ids as json)) on conflict do nothing returning id"
    ),
    "sqlite": sa.text(
        "insert or ignore into barrow_inbox (queue, id, expires_at)"
        " select :queue, value, strftime('%s', 'now') + :seconds from json_each(:ids) returning id"
    ),
}


def row_id(job_id: str) -> str:
    """A key from a message can be any text, but an index takes neither long text nor NUL."""
    if len(job_id) <= 128 and job_id.isprintable():
        return job_id
    return f"sha256:{hashlib.sha256(job_id.encode(errors='surrogatepass')).hexdigest()}"


def record(db: Connection, source: Source, ids: Collection[str]) -> set[str]:
    """Add these ids, and return those that are new. Waits for a transaction that is adding the same one."""
    ordered = msgspec.json.encode(sorted(ids)).decode()  # one order for all, so no deadlock
    values = {"queue": source.address, "ids": ordered, "seconds": source.remembered_days * _DAY}
    return set(db.scalars(_RECORD[db.dialect.name], values).all())


def forget(db: Connection, source: Source, ids: Collection[str]) -> None:
    db.execute(table.delete().where(table.c.queue == source.address, table.c.id.in_(ids)))


def pin(source: Source, job_id: str) -> None:
    """Keep a row for good: its job has committed, yet may wait for any time as a retry or a dead letter."""
    with database().transaction() as db:
        rows = table.update().where(table.c.queue == source.address, table.c.id == row_id(job_id))
        db.execute(rows.values(expires_at=2**62))


async def prune_forever() -> None:
    while True:
        await anyio.sleep(60)
        while await persevere(table.name, prune) == _PRUNE_ROWS:
            pass


def prune() -> int:
    """Delete some expired rows, and say how many."""
    key = (table.c.queue, table.c.id)
    now: Any = sa.cast(database().now, sa.BigInteger)
    expired = sa.select(*key).where(table.c.expires_at < now).limit(_PRUNE_ROWS)
    with database().transaction() as db:
        rows = sa.tuple_(*key).in_(expired.with_for_update(skip_locked=True))
        return db.execute(table.delete().where(rows)).rowcount

"""Messages that are sent if and only if a transaction commits."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import anyio
import sqlalchemy as sa
import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from barrow.database import database
from barrow.database.queries import Query
from barrow.database.transactions import Transaction
from barrow.engine import bindings
from barrow.engine.outages import is_down, persevere
from barrow.engine.source import Source
from barrow.errors import Busy, ConfigError, Unavailable

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_MOST_ROWS = 10_000
_MOST_BYTES = 8 * 1024 * 1024

table = sa.Table(
    "barrow_outbox",
    sa.MetaData(),
    sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text),
    sa.Column("queue", sa.Text),
    sa.Column("body", sa.LargeBinary),
    sa.Column("due_at", sa.Double),
)
_INTO = "insert into barrow_outbox (id, queue, body, due_at)"
_INSERT_ONE = sa.text(
    f"{_INTO} values (:batch || :number, :queue, :body, (julianday('now') - 2440587.5) * 86400 + :delay)"
    " returning position"
)
_INSERT_ARRAY = sa.text(
    f"with added as ({_INTO} select cast(:batch as text) || number, cast(:queue as text), body,"
    " date_part('epoch', statement_timestamp()) + cast(:delay as float8)"
    " from unnest(cast(:bodies as bytea[])) with ordinality as given (body, number) returning position)"
    " select min(position), max(position) from added"
).execution_options(barrow_prepare=True)


class _Sending:
    """Sends one queue's rows as soon as the transaction that wrote them has committed."""

    def __init__(self, source: Source, first: int) -> None:
        self.source, self.first, self.last = source, first, first

    def __call__(self) -> None:
        try:
            if is_down(self.source.store):
                raise Unavailable(self.source.store, "it has not come back yet")
            while send(self.source, table.c.position.between(self.first, self.last)):
                pass
        except (Unavailable, Busy, ConfigError, DBAPIError) as error:  # it has committed regardless
            log.error("messages wait in the outbox", queue=self.source.address, error=str(error))


def write(db: Connection, source: Source, bodies: Sequence[bytes], delay: float) -> None:
    first, last = _insert(
        db, {"batch": f"{uuid.uuid4().hex}-", "queue": source.address, "delay": delay or None}, bodies
    )
    if isinstance(db, Transaction):  # the rows of any other transaction are left to the relay
        planned = (each for each in db.after_commit if isinstance(each, _Sending) and each.source is source)
        if (sending := next(planned, None)) is None:
            db.after_commit.append(sending := _Sending(source, first))
        sending.last = last


def _insert(db: Connection, shared: dict[str, Any], bodies: Sequence[bytes]) -> tuple[int, int]:
    """Returns the first and the last position."""
    queries: list[Query]
    if database().single_writer:
        queries = [(_INSERT_ONE, {**shared, "number": n, "body": body}) for n, body in enumerate(bodies, 1)]
    else:
        queries = [(_INSERT_ARRAY, {**shared, "bodies": list(bodies)})]
    added = (
        db.run_queries(queries) if isinstance(db, Transaction) else [db.execute(*q).all() for q in queries]
    )
    return added[0][0][0], added[-1][0][-1]


def send(source: Source, own_rows: sa.ColumnElement[bool] | None = None) -> bool:
    """Send the oldest rows and delete them. True if there may be more."""
    bindings.require(source)
    if database().single_writer:
        source.counts()  # find out that it is down before taking the only write lock
    ours = table.c.queue == source.address
    if own_rows is not None:  # a writer waits for a relay that has its rows; a relay skips what is locked
        ours &= own_rows
    sizes = sa.select(table.c.position, sa.func.length(table.c.body)).where(ours)
    oldest = sizes.order_by(table.c.position).limit(_MOST_ROWS).with_for_update(skip_locked=own_rows is None)
    with database().transaction(lock_timeout=2) as db:
        found = db.execute(oldest).all()
        if not (taken := _within_budget(found)):
            return False
        if own_rows is None and db.execute(oldest.where(table.c.position < taken[0]).limit(1)).first():
            return True  # another relay has just given up older rows, which go first
        delay = sa.func.coalesce(table.c.due_at - database().now, 0).label("delay")
        deletion = table.delete().where(
            table.c.position.in_(sa.bindparam("taken", taken, literal_execute=True))
        )
        rows = sorted(db.execute(deletion.returning(*table.c, delay)), key=lambda row: row.position)
        outage = _send_rows(db, source, rows)
    if outage:
        raise outage
    return len(found) == _MOST_ROWS or len(taken) < len(found)


def _send_rows(db: Connection, source: Source, rows: Sequence[Any]) -> Unavailable | None:
    """If an outage comes midway, put back only the rows that are left, and give it."""
    done: set[str] = set()
    try:
        for seconds, alike in groupby(rows, key=lambda row: max(row.delay, 0)):
            bodies, ids = zip(*((row.body, row.id) for row in alike), strict=True)
            for job_id in _relay(db, source, bodies, seconds, ids):
                done.add(job_id)
    except Unavailable as outage:
        if not done:
            raise
        left = [dict(zip(table.c.keys(), row, strict=False)) for row in rows if row.id not in done]
        db.execute(table.insert(), left)
        return outage
    return None


def _relay(
    db: Connection, source: Source, bodies: Sequence[bytes], delay: float, ids: Sequence[str]
) -> Iterator[str]:
    if relay := getattr(source, "relay", None):
        yield from relay(db, bodies, delay, ids)
    else:
        source.send(bodies, delay, ids)
        yield from ids


def _within_budget(sizes: Iterable[tuple[int, int]]) -> list[int]:
    positions, total = [], 0
    for position, size in sizes:
        if total > _MOST_BYTES:
            break
        positions.append(position)
        total += size
    return positions


async def relay_forever(sources: Callable[[], Iterable[Source]]) -> None:
    """Send the rows that their writers could not, each queue by itself so that one outage stops no other."""
    busy: set[str] = set()

    async def relay(source: Source) -> None:
        while await persevere(table.name, partial(_send_if_bound, source)):
            pass
        busy.remove(source.address)

    while not await persevere(table.name, _exists):  # noqa: ASYNC110 (not migrated yet)
        await anyio.sleep(5)
    async with anyio.create_task_group() as relays:
        while True:
            known = {source.address: source for source in sources()}
            for address in await persevere(table.name, partial(queues_with_rows, known.keys() - busy)):
                busy.add(address)
                relays.start_soon(relay, known[address])
            await anyio.sleep(_POLL_SECONDS)


def _send_if_bound(source: Source) -> bool:
    """A process may declare a pipeline that another deployment runs. Its rows are left to that one."""
    try:
        return send(source)
    except bindings.BoundElsewhere as refusal:
        raise Unavailable(f"the binding of {source.address}", refusal) from None


def _exists() -> bool:
    with database().transaction(read_only=True) as db:
        return sa.inspect(db).has_table(table.name)


def queues_with_rows(addresses: set[str]) -> list[str]:
    first: Any = sa.select(table.c.queue).order_by(table.c.queue, table.c.position).limit(1)
    found = []
    with database().transaction(read_only=True) as db:
        address = db.scalar(first)
        while address is not None:  # hop from queue to queue through the index, however many rows there are
            found.append(address)
            address = db.scalar(first.where(table.c.queue > address))
    return [address for address in found if address in addresses]

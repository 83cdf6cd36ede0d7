"""The recharges that barrow accepted from a producer, kept until they are counted."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Select,
    bindparam,
    case,
    delete,
    func,
    null,
    select,
    update,
)

from barrow_domain.commission.sql import one_of, rows_like
from barrow_domain.commission.tables import accepted, events
from barrow_domain.dialects import epoch_seconds, upsert
from barrow_domain.queries import run

_REST_SECONDS = 3600

_NOT_HELD = accepted.c.held.is_(None)
_ACCEPTED_AT = func.coalesce(accepted.c.accepted_at, accepted.c.sent_at)  # older rows have only the second
_keeping: dict[str, Executable] = {}  # by dialect


class Entry(NamedTuple):
    event_id: str
    body: bytes
    accepted_at: float
    error: str | None
    held: str | None


def keep(db: Connection, event_id: str, body: bytes) -> bool:
    """True if its task is to be sent: not when the same event is on its way already, or is held."""
    if (keeping := _keeping.get(db.dialect.name)) is None:
        keeping = _keeping[db.dialect.name] = _build_keeping(db)
    [kept] = run(
        db, (keeping, {"event": event_id, "task": body})
    )  # `db` may be a handler's, with its own role
    return bool(kept)


def _build_keeping(db: Connection) -> Executable:
    values = {
        "body": bindparam("task", type_=accepted.c.body.type),
        "sent_at": epoch_seconds(db),
        "error": null(),
    }
    failed = accepted.c.error.is_not(None) & _NOT_HELD
    return (
        upsert(db, accepted)
        .values(event_id=bindparam("event"), accepted_at=epoch_seconds(db), **values)
        .on_conflict_do_update(index_elements=["event_id"], set_=values, where=failed)
        .returning(accepted.c.event_id)
    )


def remove(db: Connection, event_ids: Collection[str]) -> None:
    """These have been counted."""
    db.execute(delete(accepted).where(_among(event_ids)))


def note_failure(db: Connection, event_id: str, error: str) -> None:
    """Its task was archived. The archive is only in Redis, so it is still sent again, after a rest."""
    failed = update(accepted).where(accepted.c.event_id == event_id)
    db.execute(failed.values(error=error, sent_at=epoch_seconds(db)))


def page(db: Connection, after_event: str, limit: int, *, only_held: bool = False) -> list[Entry]:
    """By event id."""
    found = _entries().where(accepted.c.event_id > after_event).order_by(accepted.c.event_id).limit(limit)
    return [Entry(*row) for row in db.execute(found.where(~_NOT_HELD) if only_held else found)]


def overdue(db: Connection, seconds: float, limit: int) -> list[Entry]:
    """Those that were last sent more than `seconds` ago, and are not held."""
    now = db.execute(select(epoch_seconds(db))).scalar_one()
    rest = case((accepted.c.error.is_(None), 0), else_=_REST_SECONDS)
    found = _entries().where(accepted.c.sent_at + rest < now - seconds, _NOT_HELD)
    return [Entry(*row) for row in db.execute(found.order_by(accepted.c.sent_at).limit(limit))]


def take_to_resend(db: Connection, event_ids: Collection[str]) -> list[bytes]:
    """The bodies of those that are still uncounted. They now count as just sent."""
    return _change(db, event_ids, _NOT_HELD, sent_at=epoch_seconds(db))


def hold(db: Connection, event_ids: Collection[str], cause: str) -> list[bytes]:
    """Gives the bodies of those that are still uncounted."""
    return _change(db, event_ids, _NOT_HELD, held=cause)


def release_held(db: Connection, event_ids: Collection[str]) -> list[bytes]:
    """Gives the bodies of those that were held, which the caller must send."""
    return _change(db, event_ids, ~_NOT_HELD, held=None, error=None, sent_at=epoch_seconds(db))


def drop_held(db: Connection, event_ids: Collection[str], period: str) -> int:
    """Record those that are held as counted in this period, so that no repeat counts. Says how many."""
    held = select(accepted.c.event_id).where(_among(event_ids), ~_NOT_HELD)
    dropped = sorted(db.scalars(held))
    # The events first and in order, as when counting, so that the two cannot deadlock.
    counted = rows_like([(event, period) for event in dropped], *events.c)
    db.execute(upsert(db, events).from_select(list(events.c), counted).on_conflict_do_nothing())
    remove(db, dropped)
    return len(dropped)


def _entries() -> Select[str, bytes, float, str | None, str | None]:
    c = accepted.c
    return select(c.event_id, c.body, _ACCEPTED_AT, c.error, c.held)


def _among(event_ids: Collection[str]) -> ColumnElement[bool]:
    return one_of(zip(event_ids), accepted.c.event_id)


def _change(
    db: Connection, event_ids: Collection[str], condition: ColumnElement[bool], **values: object
) -> list[bytes]:
    changed = update(accepted).where(_among(event_ids), condition)
    return list(db.scalars(changed.values(accepted_at=_ACCEPTED_AT, **values).returning(accepted.c.body)))

"""The recharges that barrow accepted from a producer, kept until they are counted."""

from collections.abc import Collection

from sqlalchemy import Connection, case, delete, select, update

from barrow_domain.commission.sql import one_of
from barrow_domain.commission.tables import accepted
from barrow_domain.dialects import epoch_seconds, upsert

_REST_SECONDS = 3600


def keep(db: Connection, event_id: str, body: bytes) -> bool:
    """True if its task is to be sent: not when the same event is on its way already."""
    values = {"body": body, "sent_at": epoch_seconds(db), "error": None}
    kept = (
        upsert(db, accepted)
        .values(event_id=event_id, **values)
        .on_conflict_do_update(index_elements=["event_id"], set_=values, where=accepted.c.error.is_not(None))
    )
    return db.scalar(kept.returning(accepted.c.event_id)) is not None


def release(db: Connection, event_ids: Collection[str]) -> None:
    """These have been counted."""
    db.execute(delete(accepted).where(one_of(db, zip(event_ids), accepted.c.event_id)))


def note_failure(db: Connection, event_id: str, error: str) -> None:
    """Its task was archived. The archive is only in Redis, so it is still sent again, after a rest."""
    failed = update(accepted).where(accepted.c.event_id == event_id)
    db.execute(failed.values(error=error, sent_at=epoch_seconds(db)))


def take_overdue(db: Connection, seconds: float, limit: int) -> list[bytes]:
    """The bodies that were last sent more than `seconds` ago. They now count as just sent."""
    now = db.execute(select(epoch_seconds(db))).scalar_one()
    rest = case((accepted.c.error.is_(None), 0), else_=_REST_SECONDS)
    overdue = (
        select(accepted.c.event_id)
        .where(accepted.c.sent_at + rest < now - seconds)
        .order_by(accepted.c.sent_at)
        .limit(limit)
        .with_for_update(skip_locked=True)
    )
    resent = update(accepted).where(accepted.c.event_id.in_(overdue)).values(sent_at=now, error=None)
    return list(db.scalars(resent.returning(accepted.c.body)))

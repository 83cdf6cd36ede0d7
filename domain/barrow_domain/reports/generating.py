"""What a worker does with a message: locks the record, decides, and stores how it went."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, bindparam, delete, exists, or_, select, update

from barrow_domain.dialects import epoch_seconds, upsert
from barrow_domain.reports import generations
from barrow_domain.reports.errors import NotSubmitted
from barrow_domain.reports.status import UNFINISHED, Status
from barrow_domain.reports.tables import calls, conclusions, tables

Generator = Callable[[Connection, int], object]


class LockedRecord(NamedTuple):
    """A record that nobody else can change until the transaction ends. A missing one has no status."""

    id: int
    status: int | None
    is_deleted: bool
    generation: int
    has_results: bool

    def reason_to_drop(self, generation: int) -> str | None:
        """Why a message of that generation has nothing to do, if so."""
        if self.is_deleted:
            return "the record is deleted"
        if self.status == Status.COMPLETED:
            return "the record is completed"
        if generation < self.generation:
            return "a newer generation is queued"
        return None

    def require_submitted(self) -> None:
        if self.status is None:
            raise NotSubmitted(f"record {self.id} does not exist")
        if self.status not in UNFINISHED:
            raise NotSubmitted(f"record {self.id} is in status {self.status}, so it has not been submitted")


def lock(db: Connection, record_id: int) -> LockedRecord:
    """Wait for whoever has the record. On SQLite, beginning the transaction has already done that."""
    sql = _statements()
    status, is_deleted = db.execute(sql.lock, {"record": record_id}).first() or (None, False)
    # A statement of its own: one that had waited for the lock would see other tables as they were before.
    generation, has_results = db.execute(sql.history, {"record": record_id}).one()
    return LockedRecord(record_id, status, bool(is_deleted), generation, has_results)


def generate(
    db: Connection, record: LockedRecord, generator: Generator, clock: Callable[[], datetime]
) -> None:
    """Replace the record's results with the generator's, and set status 4."""
    sql = _statements()
    if record.has_results:
        for statement in sql.clear:
            db.execute(statement, {"record": record.id})
    generator(db, record.id)
    now = clock()
    db.execute(sql.complete, {"record": record.id, "updated": now, "completed": now})


def fail(db: Connection, record_id: int, generation: int | None, now: datetime) -> None:
    """Set status 5, unless the record is not generating, or is doing so for a newer message."""
    record = lock(db, record_id)
    if record.status != Status.GENERATING:
        return
    if not record.reason_to_drop(record.generation if generation is None else generation):
        records = tables().records
        db.execute(
            update(records).where(records.c.id == record_id).values(status=Status.FAILED, update_time=now)
        )


def begin_call(db: Connection, record: LockedRecord, job_id: str, seconds: float) -> bool:
    """Reserve the record beyond this transaction, for a job that calls a URL. False if another job has it.

    A job that is recovered from a dead worker has the same id, and so need not wait for the expiry.
    """
    now = epoch_seconds(db)
    reservation = {"job_id": job_id, "expires_at": now + seconds}
    reserved = db.scalar(
        upsert(db, calls)
        .values(record_id=record.id, **reservation)
        .on_conflict_do_update(
            index_elements=["record_id"],
            set_=reservation,
            where=or_(calls.c.job_id == job_id, calls.c.expires_at <= now),
        )
        .returning(calls.c.record_id)
    )
    return reserved is not None


def end_call(db: Connection, record_id: int, job_id: str) -> None:
    db.execute(delete(calls).where(calls.c.record_id == record_id, calls.c.job_id == job_id))


class _Statements(NamedTuple):
    lock: Executable
    history: Executable
    clear: list[Executable]
    complete: Executable


@cache
def _statements() -> _Statements:
    records, _, results = tables()
    record = bindparam("record", type_=records.c.id.type)
    # PostgreSQL gives a parameter one type, and only one of these columns may have a zone.
    updated = bindparam("updated", type_=records.c.update_time.type)
    completed = bindparam("completed", type_=records.c.complete_time.type)
    written = (results, conclusions)
    return _Statements(
        lock=select(records.c.status, records.c.is_deleted)
        .where(records.c.id == record)
        .with_for_update(key_share=True),
        history=select(
            generations.current(record),
            or_(*(exists().where(table.c.record_id == record) for table in written)),
        ),
        clear=[delete(table).where(table.c.record_id == record) for table in written],
        complete=update(records)
        .where(records.c.id == record)
        .values(status=Status.COMPLETED, update_time=updated, complete_time=completed),
    )

"""What a worker reads and writes about messages that did not succeed at once. These calls block."""

import math
import threading
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from barrow.database import database
from barrow.engine.outcomes import Dead, Done, Outcome, Retry
from barrow.engine.quarantine import SUSPECT_CRASHES
from barrow.errors import Busy
from barrow.sources.sqs import tables
from barrow.sources.sqs.attributes import dump_headers, load_headers
from barrow.sources.sqs.deliveries import Delivery
from barrow.sources.sqs.policy import Policy
from barrow.sources.sqs.queue import LONGEST_HIDING
from barrow.sources.sqs.tables import State, messages, workers
from barrow_domain.dialects import upsert

DELETE = math.inf  # in place of how long to hide a message

_KEPT_SECONDS = 15 * 24 * 3600  # SQS keeps a message for 14 days at most
_LOOK_SECONDS = 0.01  # at least, since what seems due may be locked by another worker
_PRUNE_ROWS = 5_000
_MOST_ATTEMPTS = 2**63 - 1

Row = dict[str, Any]


class Ledger:
    def __init__(self, queue: str, worker: str, policy: Policy) -> None:
        self._queue, self._worker, self._policy = queue, worker, policy
        self._ours = messages.c.queue == queue
        self.unwritten: list[tuple[Delivery, Outcome]] = []
        self._writing = threading.Lock()

    def write(self) -> None:
        """Store `unwritten`. What cannot be stored now stays there."""
        if not self._writing.acquire(timeout=1):
            raise Busy("an earlier write has not ended")
        try:
            if outcomes := self.unwritten.copy():
                with tables.transaction() as db:
                    self._store(db, outcomes)
                del self.unwritten[: len(outcomes)]
        finally:
            self._writing.release()

    def screen(self, deliveries: Sequence[Delivery]) -> dict[Delivery, float]:
        """Claim those that may run, with their history. For the rest, say how long to hide each."""
        self.write()
        with tables.transaction() as db:
            now, rows = tables.now(db), self._lock(db, [delivery.id for delivery in deliveries])
            verdicts = {delivery: self._admit(delivery, rows, now) for delivery in deliveries}
            self._save(db, rows.values())
        return {delivery: seconds for delivery, seconds in verdicts.items() if seconds is not None}

    def expose(self, suspect: Delivery) -> None:
        """Note that it is about to run alone, so that this worker's death would count against it."""
        its_row = [self._ours, messages.c.id == suspect.id, messages.c.worker == self._worker]
        with tables.transaction() as db:
            db.execute(messages.update().where(*its_row).values(crashes=suspect.crashes))

    def add_dead(self, db: sa.Connection, job_id: str, body: bytes, error: str) -> None:
        """Keep a message that SQS never had. Like any other, it runs from this table if it is replayed."""
        delivery, now = Delivery(job_id, body, None, math.inf), tables.now(db)
        row = self._new_row(delivery, now)
        self._save(db, [row | self._changes(delivery, Dead(error), now, row)])

    def next_due(self, db: sa.Connection, in_hand: Collection[str]) -> float:
        """Seconds until an adopted message is due. Not above 0 if one is."""
        soonest = sa.select(messages.c.due_at - database().now).where(self._free(in_hand))
        seconds = db.scalar(soonest.order_by(messages.c.due_at).limit(1))
        return math.inf if seconds is None else seconds

    def take_due(self, limit: int, in_hand: Collection[str]) -> tuple[list[Delivery], float]:
        """Claim adopted messages, and say in how many seconds to look again.

        They stay this worker's for as long as its own row lasts.
        """
        self.write()
        due = sa.and_(self._free(in_hand), messages.c.due_at <= database().now)
        oldest = sa.select(messages).where(due).order_by(messages.c.due_at).limit(limit)
        with tables.transaction() as db:
            rows = [row._asdict() for row in db.execute(oldest.with_for_update(skip_locked=True))]
            deliveries = [Delivery(row["id"], row["body"], None, math.inf) for row in rows]
            for delivery, row in zip(deliveries, rows, strict=True):
                self._claim(delivery, row)
            self._save(db, rows)
            next_due = self.next_due(db, [*in_hand, *(each.id for each in deliveries)])
        return deliveries, max(next_due, _LOOK_SECONDS)

    def prune(self) -> None:
        """Forget messages that SQS can no longer have, unless they are dead or adopted."""
        long_ago = database().now - _KEPT_SECONDS
        stale = sa.and_(~messages.c.adopted, messages.c.due_at < long_ago, messages.c.hidden_until < long_ago)
        some = sa.select(messages.c.id).where(self._ours, stale, messages.c.died_at.is_(None))
        with tables.transaction() as db:
            db.execute(messages.delete().where(self._ours, messages.c.id.in_(some.limit(_PRUNE_ROWS))))

    def _admit(self, delivery: Delivery, rows: dict[str, Row], now: float) -> float | None:
        if (row := rows.get(delivery.id)) is None:
            row = rows[delivery.id] = self._new_row(delivery, now)
            if delivery.early_by:
                row.update(state=State.WAITING, adopted=True, due_at=now + delivery.early_by)
                return DELETE
        if row["state"] == State.GONE:
            row["hidden_until"] = now
            return DELETE
        if row["adopted"] or (row["state"] == State.DEAD and not self._policy.redeliver):
            hiding = self._policy.rest
        elif row["state"] == State.WAITING and row["due_at"] > now + 1:  # the clocks of two servers
            hiding = row["due_at"] - now
        else:
            row.update(
                hidden_until=now, attempt=delivery.receives if self._policy.redeliver else row["attempt"]
            )
            self._claim(delivery, row)
            return None
        row["hidden_until"] = now + hiding
        return hiding

    def _claim(self, delivery: Delivery, row: Row) -> None:
        crashes = row["crashes"] + (row["state"] == State.RUNNING)  # its last delivery was never settled
        # A suspect runs only alone. Until `expose` says that it does, a death must not count against it.
        row.update(state=State.RUNNING, worker=self._worker, crashes=crashes - (crashes >= SUSPECT_CRASHES))
        delivery.body, delivery.attempt, delivery.crashes = row["body"], row["attempt"], crashes
        delivery.headers = delivery.headers or load_headers(row["headers"])
        delivery.has_row = True

    def _store(self, db: sa.Connection, outcomes: Sequence[tuple[Delivery, Outcome]]) -> None:
        now, rows = tables.now(db), self._lock(db, [delivery.id for delivery, _ in outcomes])
        changed, cleared = {}, []
        for delivery, outcome in outcomes:
            row = rows.get(delivery.id) or (None if delivery.has_row else self._new_row(delivery, now))
            if row is None:
                continue
            if isinstance(outcome, Done) and delivery.handle:
                cleared.append(delivery.id)
            elif (row["state"], row["worker"]) == (State.RUNNING, self._worker):  # or it has moved on since
                changed[delivery.id] = row | self._changes(delivery, outcome, now, row)
        self._save(db, changed.values())
        if cleared:
            db.execute(messages.delete().where(self._ours, messages.c.id.in_(cleared)))

    def _changes(self, delivery: Delivery, outcome: Outcome, now: float, row: Row) -> Row:
        changes: Row = {"state": State.WAITING, "due_at": now, "attempt": delivery.attempt}
        changes.update(crashes=delivery.crashes, headers=dump_headers(delivery.headers))
        if delivery.handle:
            changes["hidden_until"] = now + delivery.hiding(self._policy.hiding_after(outcome))
        match outcome:
            case Done():
                changes.update(state=State.GONE, adopted=False, body=b"", headers=None)
            case Retry(after, error, spent, body):
                changes.update(due_at=now + after, error=error, body=body or delivery.body, died_at=None)
                changes["attempt"] += spent
                if after > LONGEST_HIDING:  # SQS might drop it before then
                    changes["adopted"] = True
            case Dead(error, traceback):
                changes.update(state=State.DEAD, adopted=False, error=error, traceback=traceback)
                changes["died_at"] = row["died_at"] or now  # one that SQS delivered again never left the dead
        return changes | {"attempt": min(changes["attempt"], _MOST_ATTEMPTS)}

    def _new_row(self, delivery: Delivery, now: float) -> Row:
        """The row that a first delivery would have had, if those were written."""
        return {
            "queue": self._queue,
            "id": delivery.id,
            "state": State.RUNNING,
            "adopted": False,
            "attempt": 1,
            "crashes": 0,
            "worker": self._worker,
            "due_at": now,
            "hidden_until": now,
            "died_at": None,
            "error": "",
            "traceback": "",
            "body": delivery.body,
            "headers": dump_headers(delivery.headers),
        }

    def _free(self, in_hand: Collection[str]) -> sa.ColumnElement[bool]:
        others = sa.select(workers.c.name).where(
            workers.c.queue == self._queue, workers.c.name != self._worker
        )
        unattended = sa.and_(messages.c.worker.not_in(others), messages.c.id.not_in(in_hand))
        free = sa.or_(messages.c.state == State.WAITING, unattended)
        return sa.and_(self._ours, messages.c.adopted == sa.true(), free)

    def _lock(self, db: sa.Connection, ids: list[str]) -> dict[str, Row]:
        found = sa.select(messages).where(self._ours, messages.c.id.in_(ids)).order_by(messages.c.id)
        return {row.id: row._asdict() for row in db.execute(found.with_for_update())}

    def _save(self, db: sa.Connection, rows: Collection[Row]) -> None:
        if rows:
            insert = upsert(db, messages)
            rest = {
                column.name: insert.excluded[column.name] for column in messages.c if not column.primary_key
            }
            db.execute(insert.on_conflict_do_update(index_elements=["queue", "id"], set_=rest), list(rows))

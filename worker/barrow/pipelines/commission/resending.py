"""Sending accepted recharges again when their tasks are lost, and holding those that may have counted."""

from collections import defaultdict
from datetime import datetime

import structlog

import barrow
from barrow.pipelines.commission import backlog, tasks, upkeep
from barrow_domain.commission import accepted, periods, standing
from barrow_domain.commission.accepted import Entry
from barrow_domain.commission.values import Key, Recharge

_MARGIN_SECONDS = 30
_RESENT_AT_ONCE = 10_000

_TAKEN = "its task is gone and another Asynq server has worked on the queue, so it was probably counted there"
_RAISED = "Redis has no trace of its task, and another program has added to this allocation's totals"

log = structlog.get_logger()


def resend(commission: barrow.Pipeline[Recharge], now: datetime) -> None:
    """Send again those whose task was lost or archived, and hold those that another server may have counted.

    Another server records no event, so nothing would stop a second task from counting.
    """
    source = tasks.source()
    if source.counts().paused or (waited := source.oldest_age()) is None:
        return
    # Tasks leave the queue in order, so one sent before the next to leave should have been counted.
    with barrow.transaction(read_only=True) as db:
        overdue = accepted.overdue(db, waited + _MARGIN_SECONDS, _RESENT_AT_ONCE)
    if not overdue:
        return
    by_fate: dict[str, list[Entry]] = defaultdict(list)
    for entry, fate in zip(overdue, source.fates([each.body for each in overdue]), strict=True):
        by_fate[fate].append(entry)

    doubtful = _maybe_counted(by_fate["absent"], now)
    _hold({each.event_id for each in by_fate["taken"]}, _TAKEN)
    _hold(doubtful, _RAISED)
    again = {each.event_id for each in by_fate["absent"]} - doubtful
    with barrow.transaction() as db:
        for entry in by_fate["dead"]:
            if entry.error:
                again.add(entry.event_id)
            else:  # `on_dead` never saw it, so its rest begins now
                accepted.note_failure(db, entry.event_id, "its task was archived")
        bodies = accepted.take_to_resend(db, again)
        commission.enqueue_bodies(bodies, db=db)
    if bodies:
        log.warning("sent uncounted recharges again", recharges=len(bodies))


def report_held() -> None:
    if held := sum(map(len, backlog.accepted_pages(only_held=True))):
        log.warning("recharges are held: `barrow commission held` lists them", recharges=held)


def _maybe_counted(entries: list[Entry], now: datetime) -> set[str]:
    """Redis may have lost a task after another server had counted it. Then only the totals show that."""
    questions: dict[tuple[Key, datetime], list[str]] = defaultdict(list)
    for entry in entries:
        recharge = tasks.codec.decode(entry.body)
        since = datetime.fromtimestamp(entry.accepted_at, now.tzinfo)
        # The other server may go by the recharge's time, or by its own clock.
        by_its_clock = periods.between(periods.current(since), periods.current(now))
        for period in {periods.of(recharge.occurred_at or since, now.tzinfo), *by_its_clock}:
            questions[Key(recharge.allocation_id, period), since].append(entry.event_id)
    if not questions:
        return set()
    upkeep.sync_batch({key for key, _ in questions}, now)  # what it added may be only in the hashes
    with barrow.transaction(read_only=True) as db:
        return {event for raised in standing.raised_by_others(db, questions) for event in questions[raised]}


def _hold(event_ids: set[str], cause: str) -> None:
    if not event_ids:
        return
    with barrow.transaction() as db:
        bodies = accepted.hold(db, event_ids, cause)
    tasks.source().untrack(bodies)
    if bodies:
        log.error("held recharges: `barrow commission held` lists them", recharges=len(bodies), cause=cause)

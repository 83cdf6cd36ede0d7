"""An admin's part in the recharges that another server may have counted. Every function blocks."""

from collections.abc import Collection
from datetime import datetime

import msgspec
import structlog

import barrow
from barrow.pipelines.commission import backlog, tasks
from barrow.pipelines.commission.pipeline import build, now
from barrow_domain.commission import accepted, periods

log = structlog.get_logger()


class HeldRecharge(msgspec.Struct, frozen=True, rename="camel"):
    event_id: str
    allocation_id: int
    sales_count: int
    sales_amount: int
    occurred_at: datetime | None
    cause: str


def recharges() -> list[HeldRecharge]:
    """By event id."""
    return [_describe(entry) for entries in backlog.accepted_pages(only_held=True) for entry in entries]


def release(event_ids: Collection[str]) -> int:
    """Have these counted, since nobody else did. Says how many of them were held."""
    with barrow.transaction() as db:
        bodies = accepted.release_held(db, event_ids)
        build().enqueue_bodies(bodies, db=db)
    log.info("admin released held recharges", recharges=len(bodies), event_ids=list(event_ids))
    return len(bodies)


def drop(event_ids: Collection[str]) -> int:
    """Take these as counted already. Says how many of them were held."""
    with barrow.transaction() as db:
        dropped = accepted.drop_held(db, event_ids, periods.current(now()))
    log.info("admin dropped held recharges", recharges=dropped, event_ids=list(event_ids))
    return dropped


def _describe(entry: accepted.Entry) -> HeldRecharge:
    recharge = tasks.codec.decode(entry.body)
    sale = (recharge.allocation_id, recharge.sales_count, recharge.sales_amount, recharge.occurred_at)
    return HeldRecharge(entry.event_id, *sale, entry.held or "")

"""Every allocation's totals in one period, for admins. It blocks, and needs no Redis."""

import msgspec

import barrow
from barrow.pipelines.commission.pipeline import now
from barrow.pipelines.commission.totals import Stats
from barrow_domain.commission import allocations, closing, periods, standing
from barrow_domain.commission.rows import Status
from barrow_domain.commission.values import Key


class TotalsPage(msgspec.Struct, frozen=True, rename="camel"):
    period: str
    items: list[Stats]
    total: int
    page: int
    page_size: int


def totals(period: str | None = None, page: int = 1, page_size: int = 20) -> TotalsPage:
    """The totals that the database has for a period, by allocation id."""
    period = period or periods.current(now())
    with barrow.transaction(read_only=True) as db:
        allocation_ids, total = allocations.in_period(db, period, (page - 1) * page_size, page_size)
        found = standing.of(db, [Key(each, period) for each in allocation_ids])
        archived = period <= closing.last_archived(db)
    items = []
    for key, known in found.items():
        status = Status.COMPLETED if (known.completed if known.row else archived) else Status.ACTIVE
        items.append(Stats(*key, known.tally.total.count, known.tally.total.amount, status))
    return TotalsPage(period, items, total, page, page_size)

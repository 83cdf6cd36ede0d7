"""Which allocations have a total in a period."""

from sqlalchemy import Connection, func, select, union

from barrow_domain.commission.tables import ledger, tables


def in_period(db: Connection, period: str, offset: int, limit: int) -> tuple[list[int], int]:
    """Some of their ids, in order, and how many there are. The ledger has those not yet synced."""
    known = union(
        *(select(table.c.allocation_id).where(table.c.period == period) for table in (ledger, tables().stats))
    ).subquery()
    some = select(known).order_by(*known.c).offset(offset).limit(limit)
    return list(db.scalars(some)), db.execute(select(func.count()).select_from(known)).scalar_one()

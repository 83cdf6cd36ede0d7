"""Generation numbers: each submit and each regeneration makes a record's earlier messages outdated."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, func, literal, select

from barrow_domain.dialects import among, upsert
from barrow_domain.reports.tables import generations, tables


def current(record_id: ColumnElement[int]) -> ColumnElement[int]:
    stored = select(generations.c.generation).where(generations.c.record_id == record_id)
    return func.coalesce(stored.correlate_except(generations).scalar_subquery(), 0)


def advance(db: Connection, record_ids: Collection[int]) -> dict[int, int]:
    """Give each record its next number. The caller holds the records' locks."""
    records = tables().records
    first = select(records.c.id, literal(1)).where(among(db, records.c.id, record_ids))
    advanced = db.execute(
        upsert(db, generations)
        .from_select(["record_id", "generation"], first)
        .on_conflict_do_update(
            index_elements=["record_id"], set_={"generation": generations.c.generation + 1}
        )
        .returning(generations.c.record_id, generations.c.generation)
    )
    return {row.record_id: row.generation for row in advanced}

"""All that the database knows of a total."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from barrow_domain.commission import ledger, rows
from barrow_domain.commission.values import NO_SALES, Key, Tally


class Standing(NamedTuple):
    row: rows.Row | None
    entry: Tally | None  # in the ledger

    @property
    def completed(self) -> bool:
        return self.row is not None and self.row.completed

    @property
    def tally(self) -> Tally:
        entry = self.entry or Tally()
        if self.row is None:
            return entry
        return Tally(
            self.row.total if self.completed else self.row.total.at_least(entry.total), entry.counted
        )


def of(db: Connection, keys: Collection[Key]) -> dict[Key, Standing]:
    # The rows first. A row that is newer than the ledger's entry would pass barrow's own counting off as
    # inherited, and it would count twice.
    found = rows.find(db, keys)
    entries = ledger.find(db, keys)
    return {key: Standing(found.get(key), entries.get(key)) for key in keys}


def raised_by_others(
    db: Connection, questions: Collection[tuple[Key, datetime]]
) -> set[tuple[Key, datetime]]:
    """Those where another program may have added to the total since that time."""
    keys = {key for key, _ in questions}
    known, inherited_at = of(db, keys), ledger.inherited_at(db, keys)

    def raised(key: Key, since: datetime) -> bool:
        row, entry = known[key]
        if entry:
            return known[key].tally.total != entry.total or inherited_at.get(key, 0) >= since.timestamp()
        return row is not None and row.total != NO_SALES and not rows.unchanged_since(db, row, since)

    return {question for question in questions if raised(*question)}

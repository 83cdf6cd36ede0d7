"""All that the database knows of a total."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from barrow_domain.commission import ledger, rows
from barrow_domain.commission.values import Key, Tally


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

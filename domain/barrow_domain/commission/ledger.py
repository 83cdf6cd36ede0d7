"""barrow's own account of the totals, which changes in the same transaction as a recharge is recorded."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, delete, or_, select, tuple_

from barrow_domain.commission.sql import one_of, rows_like
from barrow_domain.commission.tables import ledger
from barrow_domain.commission.values import LARGEST, Key, Sales, Tally, TotalTooLarge
from barrow_domain.dialects import among, epoch_seconds, upsert

_KEY = (ledger.c.allocation_id, ledger.c.period)
_TALLY = (*_KEY, *ledger.c["inherited_count", "inherited_amount", "counted_count", "counted_amount"])
_UNKNOWN = Sales(-1, -1)  # what a new entry inherits, until later in the transaction that made it


def find(db: Connection, keys: Collection[Key]) -> dict[Key, Tally]:
    return _tallies(db.execute(select(*_TALLY).where(one_of(keys, *_KEY))))


def of_allocations(db: Connection, allocation_ids: Collection[int], after_period: str) -> dict[Key, Tally]:
    theirs = among(db, ledger.c.allocation_id, allocation_ids)
    return _tallies(db.execute(select(*_TALLY).where(theirs, ledger.c.period > after_period)))


def inherited_at(db: Connection, keys: Collection[Key]) -> dict[Key, float]:
    """When each entry was last found to have been added to by others, if it ever was."""
    times = select(*_KEY, ledger.c.inherited_at).where(one_of(keys, *_KEY), ledger.c.inherited_at > 0)
    return {Key(allocation_id, period): time for allocation_id, period, time in db.execute(times)}


def keys_after(db: Connection, last: Key, limit: int) -> list[Key]:
    """A page of keys, by period and then by allocation."""
    order = (ledger.c.period, ledger.c.allocation_id)
    page = select(*_KEY).where(tuple_(*order) > (last.period, last.allocation_id)).order_by(*order)
    return [Key(*row) for row in db.execute(page.limit(limit))]


def add(db: Connection, sales: Mapping[Key, Sales]) -> list[Key]:
    """Count these. Gives the keys that are new, each of which the caller must `inherit` for, or `remove`."""
    return _merge(db, {key: (_UNKNOWN, each) for key, each in sales.items()})


def inherit(db: Connection, found: Mapping[Key, Tally]) -> None:
    """Raise what the entries have inherited to these tallies', and add what these have counted."""
    _merge(db, {key: (tally.inherited, tally.counted) for key, tally in found.items()})


def remove(db: Connection, keys: Collection[Key]) -> None:
    db.execute(delete(ledger).where(one_of(keys, *_KEY)))


def _merge(db: Connection, changes: Mapping[Key, tuple[Sales, Sales]]) -> list[Key]:
    if not changes:
        return []
    rows = []
    for key, (inherited, counted) in sorted(changes.items()):  # one order of locks for all, so no deadlock
        if max(counted.count, counted.amount) > LARGEST:
            raise TotalTooLarge(key)
        rows.append((*key, inherited.count, inherited.amount, counted.count, counted.amount))
    merge = upsert(db, ledger).from_select(_TALLY, rows_like(rows, *_TALLY))
    values: dict[str, ColumnElement[Any]] = {}
    fits, grown = [], []
    for inherited_name, counted_name in (
        ("inherited_count", "counted_count"),
        ("inherited_amount", "counted_amount"),
    ):
        old, new = ledger.c[inherited_name], merge.excluded[inherited_name]
        values[inherited_name] = case((new > old, new), else_=old)
        grown.append((new > old) & (new > 0))
        values[counted_name] = ledger.c[counted_name] + merge.excluded[counted_name]
        # Past 64 bits, SQLite would go on in floating point.
        fits.append(values[inherited_name] <= LARGEST - ledger.c[counted_name] - merge.excluded[counted_name])
    values["inherited_at"] = case((or_(*grown), epoch_seconds(db)), else_=ledger.c.inherited_at)
    merged = merge.on_conflict_do_update(index_elements=_KEY, set_=values, where=fits[0] & fits[1])
    is_new = {Key(a, p): n < 0 for a, p, n in db.execute(merged.returning(*_KEY, ledger.c.inherited_count))}
    if refused := changes.keys() - is_new.keys():
        raise TotalTooLarge(min(refused))
    return [key for key, new_entry in is_new.items() if new_entry]


def _tallies(rows: Iterable[Any]) -> dict[Key, Tally]:
    return {
        Key(allocation_id, period): Tally(Sales(old_count + count, old_amount + amount), Sales(count, amount))
        for allocation_id, period, old_count, old_amount, count, amount in rows
    }

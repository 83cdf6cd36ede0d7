"""Passing many rows to one statement, and locks, on both databases."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Text, func, literal, select, tuple_

from barrow_domain.queries import as_json, rows_in


def rows_like(rows: Iterable[Iterable[object]], *columns: ColumnElement[Any]) -> Select[Any]:
    """The rows in their order, typed like these columns. One JSON array costs far less than parameters."""
    return rows_in(literal(as_json(rows), Text), **{str(like.key): like.type for like in columns})


def one_of(rows: Iterable[Iterable[object]], *columns: ColumnElement[Any]) -> ColumnElement[bool]:
    return tuple_(*columns).in_(rows_like(rows, *columns))


def lock(db: Connection, name: bytes, *, shared: bool = False) -> None:
    """Hold a lock, named by up to 8 bytes, until the transaction ends. On SQLite, BEGIN has taken them all.

    Unlike those on a row, these locks queue, so that overlapping sharers cannot keep another out for ever.
    """
    if db.dialect.name == "postgresql":
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        db.execute(select(take(int.from_bytes(name, "big"))))

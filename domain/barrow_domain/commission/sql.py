"""Passing many rows to one statement, and locks, on both databases."""

from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Text, cast, func, literal, select, true, tuple_
from sqlalchemy.dialects.postgresql import JSONB


def rows_like(db: Connection, rows: Iterable[Iterable[object]], *columns: ColumnElement[Any]) -> Select[Any]:
    """The rows in their order, typed like these columns. One JSON array costs far less than parameters."""
    document = literal(msgspec.json.encode(list(rows)).decode(), Text)
    fields: list[ColumnElement[Any]]
    if db.dialect.name == "postgresql":
        row = func.jsonb_array_elements(cast(document, JSONB)).table_valued("value").c.value
        fields = [row.op("->>")(position) for position in range(len(columns))]
    else:
        row = func.json_each(document).table_valued("value").c.value
        fields = [func.json_extract(row, f"$[{position}]") for position in range(len(columns))]
    typed = [cast(field, like.type).label(like.key) for field, like in zip(fields, columns, strict=True)]
    return select(*typed).where(true())  # without a WHERE, SQLite reads ON CONFLICT as part of a join


def one_of(
    db: Connection, rows: Iterable[Iterable[object]], *columns: ColumnElement[Any]
) -> ColumnElement[bool]:
    return tuple_(*columns).in_(rows_like(db, rows, *columns))


def lock(db: Connection, name: bytes, *, shared: bool = False) -> None:
    """Hold a lock, named by up to 8 bytes, until the transaction ends. On SQLite, BEGIN has taken them all.

    Unlike those on a row, these locks queue, so that overlapping sharers cannot keep another out for ever.
    """
    if db.dialect.name == "postgresql":
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        db.execute(select(take(int.from_bytes(name, "big"))))

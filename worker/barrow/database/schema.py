"""Checking that the tables a pipeline needs are there."""

from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, Table, inspect

from barrow.errors import ConfigError


def require_tables(db: Connection, tables: Iterable[Table]) -> None:
    """Raise one error that names every missing table and column."""
    missing = {table: list(_missing(db, table)) for table in tables}
    if problems := [problem for problems in missing.values() for problem in problems]:
        only_ours = all(table.name.startswith("barrow_") for table in missing if missing[table])
        fix = "run `barrow migrate`" if only_ours else "`barrow migrate --app-tables` creates missing tables"
        raise ConfigError(f"the database lacks {', '.join(problems)}; {fix}")


def _missing(db: Connection, table: Table) -> Iterator[str]:
    catalog = inspect(db)
    if not catalog.has_table(table.name, table.schema):
        yield f"table {table.fullname}"
        return
    fold = str.lower if db.dialect.name == "sqlite" else str
    present = {fold(column["name"]) for column in catalog.get_columns(table.name, table.schema)}
    for column in table.columns:
        if fold(column.name) not in present:
            yield f"column {table.fullname}.{column.name}"

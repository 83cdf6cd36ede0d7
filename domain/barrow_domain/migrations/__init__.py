"""barrow's own tables, which Alembic versions, and the business tables, which are only ever created.

The functions that take a connection work inside its transaction and leave the commit to the caller.
"""

import io
from collections.abc import Iterable

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Table, func, inspect, select
from sqlalchemy.schema import CreateIndex, CreateTable, ExecutableDDLElement, sort_tables

VERSION_TABLE = "barrow_version"
_LOCK = int.from_bytes(b"barrow", "big")


def upgrade(connection: Connection) -> None:
    """Bring barrow's own tables to the newest revision."""
    _wait_for_other_pods(connection)
    command.upgrade(_config(connection=connection), "head")


def upgrade_sql(dialect: str) -> str:
    """What `upgrade` runs on an empty "postgresql" or "sqlite" database."""
    script = io.StringIO()
    command.upgrade(_config(dialect_name=dialect, output_buffer=script), "head", sql=True)
    return script.getvalue()


def current_revision(connection: Connection) -> str | None:
    """The revision that barrow's tables are at, or None before the first upgrade."""
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return context.get_current_revision()


def revisions() -> list[str]:
    """All that this barrow knows, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def create_missing(connection: Connection, tables: Iterable[Table]) -> list[str]:
    """Create the tables that do not exist, and name them. One that exists gets nothing, not even an index."""
    _wait_for_other_pods(connection)
    database = inspect(connection)
    missing = [table for table in tables if not database.has_table(table.name, table.schema)]
    for statement in _creation(missing):
        connection.execute(statement)
    return [table.name for table in missing]


def create_missing_sql(dialect: str, tables: Iterable[Table]) -> str:
    """What `create_missing` runs on a database that has none of the tables.

    There is no IF NOT EXISTS: it would skip an application's table, and then add indexes to it.
    """
    target = URL.create(dialect).get_dialect()()
    return "".join(
        f"{str(statement.compile(dialect=target)).strip()};\n\n" for statement in _creation(tables)
    )


def _creation(tables: Iterable[Table]) -> list[ExecutableDDLElement]:
    statements: list[ExecutableDDLElement] = []
    for table in sort_tables(tables):
        statements.append(CreateTable(table))
        statements.extend(CreateIndex(index) for index in sorted(table.indexes, key=lambda i: str(i.name)))
    return statements


def _wait_for_other_pods(connection: Connection) -> None:
    # The lock ends with the transaction, since PgBouncer would hand a session's lock to a stranger.
    # On SQLite, BEGIN IMMEDIATE has already done the same.
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))


def _config(**context_options: object) -> Config:
    config = Config(attributes={"version_table": VERSION_TABLE, **context_options})
    config.set_main_option("script_location", "barrow_domain:migrations")
    return config

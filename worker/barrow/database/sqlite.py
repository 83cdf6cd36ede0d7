"""SQLite, for one worker and its sidecar on one host."""

import sqlite3
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from sqlalchemy import URL, Connection, Double, create_engine, event, literal_column
from sqlalchemy.exc import DBAPIError

from barrow.database.transactions import Database, Owner, Transaction, Trouble
from barrow.errors import Busy, ConfigError, Unavailable

_BUSY_SECONDS = 10
_TROUBLES = {
    sqlite3.SQLITE_BUSY: Trouble.LOCK_WAIT,
    sqlite3.SQLITE_READONLY: Trouble.READ_ONLY,
    sqlite3.SQLITE_FULL: Trouble.OUTAGE,
    sqlite3.SQLITE_IOERR: Trouble.OUTAGE,
    sqlite3.SQLITE_CANTOPEN: Trouble.OUTAGE,
}


class _GuardedConnection(sqlite3.Connection):
    """While guarded, it refuses BEGIN, COMMIT and ROLLBACK, however they are asked for."""

    guarded = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        patience_ends = time.monotonic() + _BUSY_SECONDS
        while True:  # two connections that change the journal at once do not wait for each other
            try:
                self.execute("pragma journal_mode = wal")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > patience_ends:
                    raise
                time.sleep(0.01)
        self.set_authorizer(self._authorize)

    def _authorize(self, action: int, *_: str | None) -> int:
        refused = self.guarded and action == sqlite3.SQLITE_TRANSACTION
        return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK


class SQLite(Database):
    now = literal_column("((julianday('now') - 2440587.5) * 86400)", Double)
    single_writer = True

    def __init__(self, url: URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise ConfigError("BARROW_DATABASE_URL needs a file for SQLite, as in sqlite:///barrow.db")
        options = {"factory": _GuardedConnection, "timeout": _BUSY_SECONDS}
        super().__init__(create_engine(url.set(drivername="sqlite"), connect_args=options, max_overflow=-1))
        event.listen(self.engine, "begin", self._take_the_write_lock)

    def end_sessions(self, marks: Collection[str]) -> None:
        """There is no server to ask. `cut` frees this process's lock, and a dead process holds none."""

    def probe(self) -> None:
        try:
            with self.engine.begin() as db:
                version = db.exec_driver_sql("pragma user_version").scalar_one()
                db.exec_driver_sql(f"pragma user_version = {version:d}")
        except DBAPIError as error:
            raise self._outage(error) from error

    def check(self) -> None:
        try:
            with self.transaction(read_only=True) as db:
                db.exec_driver_sql("pragma schema_version")
        except (Unavailable, Busy, DBAPIError) as error:
            cause = getattr(error.__cause__, "orig", error.__cause__)
            raise ConfigError(
                f"cannot use {self.engine.url.database}: {cause}; check BARROW_DATABASE_URL"
            ) from None

    def _take_the_write_lock(self, db: Connection) -> None:
        # A transaction that reads first and writes later would fail at once instead of waiting.
        if not isinstance(db, Transaction):
            db.exec_driver_sql("begin immediate")

    def _start(self, db: Transaction, owner: Owner, read_only: bool) -> None:
        if db.lock_timeout is not None:
            db.exec_driver_sql(f"pragma busy_timeout = {round(db.lock_timeout * 1000)}")
        if read_only:
            db.exec_driver_sql("pragma query_only = on")
            db.info["query_only"] = True
        db.exec_driver_sql("begin" if read_only else "begin immediate")
        db.driver.guarded = True

    def _commit(self, db: Transaction) -> None:
        db.driver.guarded = False
        Connection.commit(db)

    def _lift_guard(self, db: Transaction) -> None:
        db.driver.guarded = False
        db.driver.rollback()  # SQLAlchemy would skip it after a COMMIT that was refused
        if db.lock_timeout is not None:
            db.driver.execute(f"pragma busy_timeout = {_BUSY_SECONDS * 1000}")
        if db.info.pop("query_only", False):
            db.driver.execute("pragma query_only = off")

    def _is_intact(self, db: Transaction) -> bool:
        return db.fault is None and db.driver.in_transaction

    def _cut(self, db: Transaction) -> None:
        if db.committing:  # a COMMIT after our rollback would succeed, and store nothing
            return
        for _ in range(100):  # the interrupt also hits our own statements, until the handler's has ended
            with suppress(sqlite3.Error):
                db.driver.interrupt()
                db.driver.execute("pragma query_only = on")
                db.driver.guarded = False
                db.driver.rollback()
                return
            time.sleep(0.005)

    def _trouble(self, error: DBAPIError) -> Trouble | None:
        return _TROUBLES.get(getattr(error.orig, "sqlite_errorcode", 0) & 0xFF)

"""PostgreSQL, directly or behind PgBouncer: nothing here outlives its transaction."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy import URL, Connection, Double, NullPool, create_engine, event, literal_column, text
from sqlalchemy.exc import DBAPIError

from barrow.database.silence import Census, WatchedConnection
from barrow.database.transactions import CANNOT_END, Database, Owner, Transaction, Trouble
from barrow.errors import ConfigError, Unavailable

_NETWORK = {
    "connect_timeout": "3",
    "keepalives_idle": "3",
    "keepalives_interval": "1",
    "keepalives_count": "5",
    "tcp_user_timeout": "8000",
}
_TROUBLES = {
    "55P03": Trouble.LOCK_WAIT,
    "40P01": Trouble.DEADLOCK,
    "40001": Trouble.DEADLOCK,  # a serialization failure
    "25006": Trouble.READ_ONLY,
    "53100": Trouble.OUTAGE,  # the disk is full
    "58030": Trouble.OUTAGE,  # an I/O error
}
_LONGEST_TIMEOUT_MS = 2**31 - 1
_MISCONFIGURED = re.compile(
    "authentication failed|does not exist|no password|pg_hba|invalid connection option"
)

# COMMIT runs the query of a cursor WITH HOLD, and this one fails. barrow closes it before its own COMMIT.
_GUARD = (
    f"declare barrow_guard cursor with hold for select ('{CANNOT_END}' || left('', pg_backend_pid()))::int"
)
_END_SESSIONS = text(
    "select pg_terminate_backend(pid) from pg_stat_activity"
    " where usename = session_user and application_name ^@ any(:marks)"
)
_END_ORPHANS = text(
    "select pg_terminate_backend(pid) from pg_stat_activity"
    " where usename = session_user and application_name like any(:patterns)"
)


class _GuardedConnection(WatchedConnection):
    """While guarded, it begins no second transaction, which would have no guard and no inbox row."""

    guarded = False

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        if self.guarded and self.pgconn.transaction_status == TransactionStatus.IDLE:
            raise psycopg.ProgrammingError(CANNOT_END)
        return super().cursor(*arguments, **options)


class PostgreSQL(Database):
    now = literal_column("date_part('epoch', statement_timestamp())", Double)
    single_writer = False

    def __init__(self, url: URL) -> None:
        url = url.set(drivername="postgresql+psycopg", query={**_NETWORK, **url.query})
        super().__init__(create_engine(url, pool_size=32, max_overflow=-1, pool_use_lifo=True))
        self._fresh = create_engine(url, poolclass=NullPool)
        self._census = Census()
        self._lost: set[str] = set()  # the names of connections whose sessions may live on
        for engine in (self.engine, self._fresh):
            event.listen(engine, "do_connect", self._connect)
        event.listen(self.engine, "invalidate", lambda connection, *_: self._lost.add(connection.name))

    def end_sessions(self, marks: Collection[str]) -> None:
        self._ask_afresh(_END_SESSIONS, marks=list(marks))

    def probe(self) -> None:
        if self._ask_afresh(text("show transaction_read_only")) == "on":
            raise self._outage("the server is read-only")

    def check(self) -> None:
        try:
            self.probe()
        except Unavailable as error:
            if _MISCONFIGURED.search(str(error)):
                raise ConfigError(f"{error}; check BARROW_DATABASE_URL") from None
            raise

    def _connect(self, _dialect: object, _record: object, _arguments: object, options: Any) -> object:
        return _GuardedConnection.open(options, partial(self._census.misses, options))

    def _end_orphans(self) -> None:
        """The server may not have seen a connection end, and then keeps its transaction's locks."""
        names = self._lost.copy()
        self._lost -= names
        with suppress(Unavailable):  # its limit on idle transactions is the last resort
            self._ask_afresh(_END_ORPHANS, patterns=[f"%:{name}" for name in names])

    def _ask_afresh(self, statement: Any, **parameters: object) -> object:
        try:
            with self._fresh.connect() as db:
                return db.scalar(statement, parameters)
        except DBAPIError as error:
            raise self._outage(error) from error

    def _start(self, db: Transaction, owner: Owner, read_only: bool) -> None:
        statements = ["set transaction read only"] if read_only else []
        statements.append(f"set local application_name = '{owner.mark}{db.driver.name}'")
        if db.lock_timeout is not None:
            statements.append(f"set local lock_timeout = {_milliseconds(db.lock_timeout)}")
        if (timeout := owner.timeout) is not None:
            # The server's own limits, for when nobody is left to end the session.
            limit = _milliseconds(timeout + 10)
            statements.append(f"set local idle_in_transaction_session_timeout = {limit}")
        db.exec_driver_sql("; ".join([*statements, _GUARD]))
        db.driver.guarded = True
        if self._lost:
            self._end_orphans()

    def _commit(self, db: Transaction) -> None:
        db.exec_driver_sql("close barrow_guard; commit")
        Connection.commit(db)

    def _lift_guard(self, db: Transaction) -> None:
        db.driver.guarded = False

    def _is_intact(self, db: Transaction) -> bool:
        return bool(db.driver.pgconn.transaction_status == TransactionStatus.INTRANS)

    def _cut(self, db: Transaction) -> None:
        db.driver.cut()

    def _trouble(self, error: DBAPIError) -> Trouble | None:
        return _TROUBLES.get(getattr(error.orig, "sqlstate", ""))


def _milliseconds(seconds: float) -> int:
    return max(1, round(min(seconds * 1000, _LONGEST_TIMEOUT_MS)))  # 0 would mean no limit

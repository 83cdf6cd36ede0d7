"""Looking at the server's sessions from outside, and ending them.

Each transaction of barrow's holds a shared advisory lock, its *mark*: the upper half names the worker, and
the lower half the session. Unlike a pid, a mark shows through PgBouncer, and no handler can change it.
"""

import secrets
import threading
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import psycopg

from barrow.database.postgresql.silence import QUIET_SECONDS, WatchedConnection
from barrow.database.queries import Rows

_OWN_SESSIONS = """
    pg_stat_activity left join (
        select pid, classid::bigint << 32 | objid::bigint as mark from pg_locks
        where locktype = 'advisory' and objsubid = 1 and mode = 'ShareLock'
    ) as marks using (pid)
    where usename = session_user and datname = current_database()
"""
_END = f"""
    select pg_terminate_backend(pid) from {_OWN_SESSIONS}
    and (mark >> 32 = any(%s::bigint[]) or mark = any(%s::bigint[]))
"""
# A session that waits for its client, while the client waits for it, will wait for ever.
_WORKING = f"select pid, mark from {_OWN_SESSIONS} and wait_event_type is distinct from 'Client'"


def new_session_number() -> int:
    return secrets.randbits(32)


def mark_of(worker: str, session_number: int) -> int:
    return _worker_number(worker) << 32 | session_number


def _worker_number(worker: str) -> int:
    return zlib.crc32(f"barrow:{worker}".encode()) >> 1


class Monitor:
    """It asks on a fresh connection, and keeps that as a spare for when the server will give no more."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._spare: WatchedConnection | None = None
        self._wants_spare = False
        self._spare_lock = threading.Lock()
        self._counting = threading.Lock()
        self._counted_at = -QUIET_SECONDS
        self._working: Rows | None = None

    def is_read_only(self, borrowed: psycopg.Connection[Any] | None = None) -> bool:
        sql = "show transaction_read_only"
        return bool((_ask_on(borrowed, sql) if borrowed else self._ask(sql))[0][0] == "on")

    def write_a_megabyte(self) -> None:
        with suppress(psycopg.errors.InsufficientPrivilege):  # then there is no telling
            self._ask("create temp table barrow_probe on commit drop as select generate_series(1, 30000)")

    def end(self, workers: Collection[str], marks: Collection[int]) -> None:
        self._ask(_END, list(map(_worker_number, workers)), list(marks))

    def has_forgotten(self, pid: int, mark: int | None) -> bool:
        """Whether the server is not working for this session. All who ask together share one answer."""
        recently = time.monotonic() - QUIET_SECONDS / 2
        with self._counting:
            if self._counted_at < recently:
                self._counted_at = time.monotonic()
                self._working = self._count_working()
            working = self._working
        return working is not None and not any(pid == row[0] or (mark and mark == row[1]) for row in working)

    def give_up_spare(self) -> bool:
        """False if there was none."""
        had_one = self._replace_spare(None)
        self._wants_spare |= had_one
        return had_one

    def regain_spare(self) -> None:
        if self._wants_spare:
            with suppress(psycopg.Error):
                self._ask("select")

    def _count_working(self) -> Rows | None:
        """None if there is no telling: a server or a PgBouncer that is full may well be working for us."""
        try:
            return self._ask(_WORKING)
        except psycopg.errors.ConnectionTimeout:
            return []
        except psycopg.Error:
            return None

    def _ask(self, sql: str, *arguments: object) -> Rows:
        connection = self._connect()
        try:
            rows = _ask_on(connection, sql, *arguments)
        except BaseException:
            connection.close()
            raise
        self._replace_spare(connection)
        self._wants_spare = False
        return rows

    def _connect(self) -> WatchedConnection:
        try:
            return WatchedConnection.open(self._options, lambda _: True)
        except psycopg.errors.ConnectionTimeout:
            raise
        except psycopg.OperationalError:
            with self._spare_lock:
                spare, self._spare = self._spare, None
            if spare is None:
                raise
            return spare

    def _replace_spare(self, connection: WatchedConnection | None) -> bool:
        with self._spare_lock:
            old, self._spare = self._spare, connection
        if old:
            old.close()
        return old is not None


def _ask_on(connection: psycopg.Connection[Any], sql: str, *arguments: object) -> Rows:
    with connection.transaction():
        connection.execute("set local role none")  # only the login may see and end its sessions
        answer = connection.execute(sql, arguments)
        return answer.fetchall() if answer.description else []

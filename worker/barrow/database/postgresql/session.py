"""One transaction after another on PostgreSQL, with one round trip between them:

    close the guard, commit, reset the session | begin, mark, guard, the first queries |

Each bar is a sync point. So a commit is answered before the next transaction can block or fail.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import msgspec
import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from sqlalchemy import Executable
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from barrow.database.postgresql.monitor import mark_of, new_session_number
from barrow.database.postgresql.round_trips import Command, RoundTrips, Sql
from barrow.database.postgresql.silence import WatchedConnection
from barrow.database.queries import Compiled, Query, Rows
from barrow.database.sessions import Session
from barrow.database.transactions import CANNOT_END, Begin, Isolation, Owner, Transaction

if TYPE_CHECKING:
    from barrow.database.postgresql import PostgreSQL

_DIALECT = PGDialect_psycopg(paramstyle="numeric_dollar", dbapi=psycopg)  # type: ignore[no-untyped-call]
_LONGEST_TIMEOUT_MS = 2**31 - 1
_IDLE, _IN_TRANSACTION = int(TransactionStatus.IDLE), int(TransactionStatus.INTRANS)

# The limit on idling is for when nobody is left to end the session.
_MARK = Sql("""
    select pg_advisory_xact_lock_shared($1::bigint),
        case when $2::text > '' then set_config('lock_timeout', $2::text, true) end,
        case when $3::text > '' then set_config('idle_in_transaction_session_timeout', $3::text, true) end
""")
# COMMIT runs the query of a cursor WITH HOLD, and this one fails. barrow closes it before its own COMMIT.
_GUARD = Sql(f"declare barrow_guard cursor with hold for select current_setting('{CANNOT_END}')")
# These are not prepared, since a handler may have run DEALLOCATE ALL.
_COMMIT: list[Command] = [(Sql(text, may_prepare=False), ()) for text in ("close barrow_guard", "commit")]
_ROLL_BACK = [(Sql("rollback", may_prepare=False), ())]

# DISCARD ALL would do, but it also drops the prepared statements and the cached plans of triggers.
_RESET = [(Sql(text), ()) for text in ("reset all", "discard temp", "close all", "unlisten *")]
_RESET_USER = Sql("""
    select set_config('session_authorization', $1::text, false), set_config('role', $2::text, false),
        pg_advisory_unlock_all()
""")
_RESTORE_SETTINGS = Sql("select set_config(key, value, false) from json_each_text($1::json)")

# What decides which table a name means, and who may use it.
_CONTEXT = ("session_authorization", "role", "search_path")
_USE_OWN_CONTEXT = Sql(
    "select "
    + "".join(f"set_config('barrow.{name}', current_setting('{name}'), true), " for name in _CONTEXT)
    + ", ".join(f"set_config('{name}', ${n}::text, true)" for n, name in enumerate(_CONTEXT, 1))
)
_USE_HANDLERS_CONTEXT = Sql(
    "select "
    + ", ".join(f"set_config('{name}', current_setting('barrow.{name}'), true)" for name in _CONTEXT)
)
_DESCRIBE = f"""
    select pg_backend_pid(),
        (select json_object_agg(name, setting) from pg_settings where source = 'session'),
        {", ".join(f"current_setting('{name}')" for name in _CONTEXT)}
"""


class GuardedConnection(WatchedConnection):
    """While guarded, it begins no second transaction, which would have no guard and no inbox row."""

    guarded = False
    touched = False  # by other statements than barrow's own, in this transaction
    mark: int | None = None  # of its latest transaction
    handlers_adapters: AdaptersMap | None = None  # a copy, in which a handler may register its own

    @property
    def adapters(self) -> AdaptersMap:
        return self.handlers_adapters or super().adapters

    def introduce(self) -> None:
        """Learn what a clean session looks like, and whether it stays ours between transactions."""
        pid, settings, *context = self.cursor(row_factory=tuple_row).execute(_DESCRIBE).fetchall()[0]
        self.commit()
        self.is_direct: bool = pid == self.info.backend_pid  # a pooler makes up a pid for its client
        self.round_trips = RoundTrips(self, prepares=self.is_direct)
        bind = self.round_trips.bind
        self.use_own_context = bind(_USE_OWN_CONTEXT, *context)
        self.reset: list[Command] = [*_RESET, bind(_RESET_USER, *context[:2])]
        if settings:  # a pooler or a `connect` listener has set these
            self.reset.append(bind(_RESTORE_SETTINGS, msgspec.json.encode(settings).decode()))

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        if self.guarded and self.pgconn.transaction_status == _IDLE:
            raise psycopg.ProgrammingError(CANNOT_END)
        self.touched = True
        return super().cursor(*arguments, **options)


class PostgreSQLSession(Session):
    database: "PostgreSQL"
    driver: GuardedConnection
    driver_options = (
        "row_factory",
        "cursor_factory",
        "server_cursor_factory",
        "prepare_threshold",
        "handlers_adapters",
    )

    def __init__(self, database: "PostgreSQL", owner: Owner) -> None:
        super().__init__(database, owner)
        self._number = new_session_number()
        self._following: tuple[Callable[[], Begin | None], Callable[[], None]] | None = None
        self._sent_ahead: Begin | None = None  # sent with the last commit, and not yet answered

    def chain(self, following: Callable[[], Begin | None], on_delay: Callable[[], None]) -> None:
        if self.driver.is_direct:  # behind a pooler, a chain would keep a session that others wait for
            self._following = following, on_delay

    def expose_driver(self) -> None:
        super().expose_driver()
        self.driver.handlers_adapters = self.driver.handlers_adapters or AdaptersMap(self.driver.adapters)

    def cut(self) -> None:
        self.driver.cut()

    def close(self) -> None:
        was_connected = self.connection is not None
        super().close()
        if was_connected and not self.reusable:
            self.database.note_lost(self.mark)
            self._number, self._following, self._sent_ahead = new_session_number(), None, None

    def _begin(self, begin: Begin) -> list[Rows]:
        if self._sent_ahead is not begin:
            self._finish()
            self.database.end_lost_transactions()
            self.driver.round_trips.send(self._beginning(begin))
        self._sent_ahead = None
        driver = self.driver
        results = driver.round_trips.receive()
        driver.guarded, driver.touched = True, False
        return [driver.round_trips.rows(result) for result in results[len(results) - len(begin.queries) :]]

    def _beginning(self, begin: Begin) -> list[Command]:
        self.mark, opening = _opening(
            self._number,
            self.owner.worker,
            self.owner.timeout,
            begin.isolation,
            begin.read_only,
            begin.lock_timeout,
        )
        self.driver.mark = self.mark
        return [*opening, *map(self._command, begin.queries)]

    def _command(self, query: Query) -> Command:
        compiled, sql = _compile(query[0])
        return self.driver.round_trips.bind(sql, *compiled.arguments(query[1]))

    def _run(self, queries: Sequence[Query]) -> list[Rows]:
        driver = self.driver
        if driver.pgconn.transaction_status == _IDLE:  # it would commit by itself
            raise psycopg.ProgrammingError(CANNOT_END)
        driver.round_trips.send(self._in_own_context(queries))
        results = driver.round_trips.receive()
        return [driver.round_trips.rows(result) for result in (results[1:-1] if driver.touched else results)]

    def _in_own_context(self, queries: Sequence[Query]) -> list[Command]:
        commands = list(map(self._command, queries))
        if commands and self.driver.touched:
            return [self.driver.use_own_context, *commands, (_USE_HANDLERS_CONTEXT, ())]
        return commands

    def _is_intact(self, db: Transaction) -> bool:
        return self.driver.pgconn.transaction_status == _IN_TRANSACTION

    def _commit(self, last_queries: Sequence[Query]) -> None:
        self._end(self._in_own_context(last_queries) + _COMMIT)

    def _roll_back(self) -> None:
        self._following = None
        if not self._sent_ahead:  # or else the commit failed, and `_finish` will tidy up
            self._end(_ROLL_BACK)

    def _finish(self) -> None:
        """Roll back a transaction that was begun ahead, for a job that did not start here after all."""
        if self._sent_ahead:
            self._sent_ahead = None
            # It may be waiting for that very job, which runs elsewhere by now.
            self.driver.round_trips.receive(required=0, on_delay=self.cut)
            self._end(_ROLL_BACK)

    def _end(self, ending: Sequence[Command]) -> None:
        # The reset comes after the commit, since deferred triggers run with the handler's settings.
        driver, commands = self.driver, [*ending, *self.driver.reset]
        (following, on_delay), self._following = self._following or (None, None), None
        driver.guarded = False
        if following:
            with driver.round_trips.in_one_packet():
                driver.round_trips.send(commands)
                self._send_ahead(following())
        else:
            driver.round_trips.send(commands)
        if len(driver.round_trips.receive(len(ending), on_delay)) < len(commands):
            self.reusable = False

    def _send_ahead(self, begin: Begin | None) -> None:
        if begin:
            with suppress(Exception):  # it is the next job's error, and comes again when that begins
                self.driver.round_trips.send(self._beginning(begin))
                self._sent_ahead = begin


@lru_cache(maxsize=256)
def _opening(
    number: int,
    worker: str,
    timeout: float | None,
    isolation: Isolation | None,
    read_only: bool,
    lock_timeout: float | None,
) -> tuple[int, list[Command]]:
    """A session's mark, and the commands that begin each of its transactions."""
    mark = mark_of(worker, number)
    arguments = b"%d" % mark, _milliseconds(lock_timeout), _milliseconds(timeout and timeout + 10)
    return mark, [(_begin_sql(isolation, read_only), ()), (_MARK, arguments), (_GUARD, ())]


@cache
def _begin_sql(isolation: Isolation | None, read_only: bool) -> Sql:
    level = f" isolation level {isolation}" if isolation else ""
    return Sql(f"begin{level}{' read only' if read_only else ''}")


@lru_cache(maxsize=256)
def _compile(statement: Executable) -> tuple[Compiled, Sql]:
    compiled = Compiled(statement, _DIALECT)
    return compiled, Sql(compiled.sql, may_prepare=compiled.may_prepare)


def _milliseconds(seconds: float | None) -> bytes | None:
    if seconds is None:
        return None
    return b"%d" % max(1, round(min(seconds * 1000, _LONGEST_TIMEOUT_MS)))  # 0 would mean no limit

"""A transaction that only barrow can end, as a handler sees it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NoReturn, cast, get_args

from msgspec import Struct
from sqlalchemy import Connection, PoolProxiedConnection
from sqlalchemy.exc import ResourceClosedError

from barrow.database.queries import Query, Rows
from barrow.errors import BarrowError, ConfigError

if TYPE_CHECKING:
    from barrow.database.base import Database
    from barrow.database.sessions import Session

Isolation = Literal["read committed", "repeatable read", "serializable"]

CANNOT_END = "a handler cannot commit or roll back: return to commit, raise to roll back"
CANNOT_ISOLATE = (
    "the transaction has begun, so it is too late to choose its isolation level:"
    ' use the `isolation` option, as in isolation="serializable"'
)


def checked_isolation(level: str | None) -> Isolation | None:
    """The level, also if it is spelt as in SQL or in SQLAlchemy."""
    if level is None:
        return None
    if (plain := str(level).lower().replace("_", " ")) in get_args(Isolation):
        return cast(Isolation, plain)
    raise ConfigError(f"isolation is one of {', '.join(map(repr, get_args(Isolation)))}, not {level!r}")


class Owner:
    """Whom a transaction works for, so that it can be ended from outside, even from another process."""

    worker = ""
    interrupted = False
    database: "Database | None" = None  # set once it has opened a transaction

    def __init__(self, worker: str = "", timeout: float | None = None) -> None:
        self.worker, self._timeout = worker, timeout

    @property
    def timeout(self) -> float | None:
        return self._timeout


current_owner: ContextVar[Owner] = ContextVar("barrow.owner")


class Begin(Struct, frozen=True, eq=False):
    """How a transaction begins."""

    queries: Sequence[Query] = ()  # these run first, in the same round trip
    isolation: Isolation | None = None
    read_only: bool = False
    lock_timeout: float | None = None


class Transaction(Connection):
    """The connection that a handler gets. Each transaction has a new one, so no option of it lasts."""

    def __init__(self, session: "Session", begin: Begin, prefetched: list[Rows]) -> None:
        assert session.connection
        self._connection = session.connection
        super().__init__(session.database.engine, session.connection)
        self._session: Session | None = session
        self._has_begun = False
        super().begin()
        self._has_begun = True
        self.lock_timeout = begin.lock_timeout
        self.prefetched = prefetched  # the rows of `begin.queries`
        self.last_queries: list[Query] = []  # these run in the round trip that commits
        self.fault: BaseException | None = None  # an error that the handler may have swallowed
        self.after_commit: list[Callable[[], None]] = []

    def commit(self) -> NoReturn:
        self.fault = BarrowError(CANNOT_END)
        raise self.fault

    rollback = close = commit

    def execution_options(self, **options: Any) -> Connection:
        if "isolation_level" in options:
            raise BarrowError(CANNOT_ISOLATE)
        return super().execution_options(**options)

    def run_queries(self, queries: Sequence[Query]) -> list[Rows]:
        """Run barrow's own statements in one round trip, whatever role, path or options a handler has set."""
        return self._open_session().run(self, queries)

    def begin(self) -> NoReturn:
        """SQLAlchemy also calls this by itself, to go on after a rollback or on a new connection."""
        self._open_session()
        raise BarrowError(f"{CANNOT_END}; and for a savepoint, call begin_nested()")

    @property
    def connection(self) -> PoolProxiedConnection:
        """Never a new one in place of one that was lost, since that would have no guard and no inbox row."""
        if self._has_begun:  # until then, only SQLAlchemy asks
            self._open_session().expose_driver()
        return self._connection

    def expire(self) -> None:
        """Make any later use fail, since the connection goes on to another job."""
        self._session = None
        if root := self.get_transaction():
            root.is_active = False  # so that closing it sends no ROLLBACK
            root.close()

    def _open_session(self) -> "Session":
        if self._session is None:
            raise ResourceClosedError("this connection's transaction has ended")
        return self._session


def prefetched(db: Connection) -> list[Rows]:
    """The rows of each query that the pipeline's `prefetch` gave for this transaction."""
    if not isinstance(db, Transaction):
        raise BarrowError("prefetched() takes the connection that a handler was given")
    return db.prefetched

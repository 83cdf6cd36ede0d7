"""Transactions that only barrow can end, and what their errors mean."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, NoReturn

from sqlalchemy import ColumnElement, Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError

from barrow.errors import BarrowError, Busy, Disrupted, Unavailable

STORE = "the database"
CANNOT_END = "a handler cannot commit or roll back: return to commit, raise to roll back"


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

    @property
    def mark(self) -> str:
        return f"{worker_mark(self.worker)}{id(self):x}:"


def worker_mark(worker: str) -> str:
    """What the marks of all this worker's transactions start with."""
    return f"barrow:{worker}:"


current_owner: ContextVar[Owner] = ContextVar("barrow.owner")


class Trouble(Enum):
    """The database errors that are not simply the statement's own fault."""

    LOCK_WAIT = auto()
    DEADLOCK = auto()
    READ_ONLY = auto()
    OUTAGE = auto()


class Transaction(Connection):
    """The connection that a handler gets."""

    def __init__(self, engine: Engine, lock_timeout: float | None) -> None:
        self.lock_timeout = lock_timeout
        self.committing = False
        self.fault: BaseException | None = None
        self.after_commit: list[Callable[[], None]] = []
        super().__init__(engine)
        self.driver: Any = self.connection.driver_connection

    def commit(self) -> NoReturn:
        self.fault = BarrowError(CANNOT_END)
        raise self.fault

    rollback = close = commit


class Database(ABC):
    """What PostgreSQL and SQLite have in common."""

    now: ColumnElement[float]  # Unix time on the database's clock
    single_writer: bool

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._open: dict[Transaction, Owner] = {}
        self._open_lock = threading.Lock()
        event.listen(engine, "handle_error", self._note_fault)

    @contextmanager
    def transaction(
        self, *, read_only: bool = False, lock_timeout: float | None = None
    ) -> Iterator[Transaction]:
        owner = current_owner.get(None) or Owner()
        owner.database = self
        db = self._begin(owner, read_only, lock_timeout)
        try:
            yield db
            self.verify(db)
            db.committing = True  # before the check, so that a cut either sees this or is seen
            if owner.interrupted:
                raise BarrowError("the job was interrupted, so it cannot commit")
            self._commit(db)
        except Exception as error:
            # A handler may have wrapped the database's error in one of its own.
            if not owner.interrupted and (meaning := self._meaning(db.fault or error, read_only)):
                raise meaning from error
            raise
        finally:
            self._close(db)
        for action in db.after_commit:
            action()

    def verify(self, db: Transaction) -> None:
        """Raise if the work so far can no longer commit whole."""
        if isinstance(db.fault, BarrowError):
            raise db.fault
        if db.invalidated or not self._is_intact(db):
            if db.fault is None:
                raise BarrowError(CANNOT_END)
            cause = getattr(db.fault, "orig", db.fault)
            raise BarrowError(f"the handler swallowed a database error: {cause}") from db.fault
        db.fault = None

    def cut(self, owners: Collection[Owner]) -> None:
        """Break these owners' open connections, so that a thread which waits on one comes back."""
        with self._open_lock:
            for db in [db for db, owner in self._open.items() if owner in owners]:
                self._cut(db)

    @abstractmethod
    def end_sessions(self, marks: Collection[str]) -> None:
        """Free the locks of all transactions, of any process, whose mark starts with one of these."""

    @abstractmethod
    def probe(self) -> None:
        """Raise `Unavailable` unless a fresh connection can write."""

    @abstractmethod
    def check(self) -> None:
        """The same, but raise `ConfigError` for what waiting will not mend."""

    def _begin(
        self, owner: Owner, read_only: bool, lock_timeout: float | None, again: bool = True
    ) -> Transaction:
        try:
            db = Transaction(self.engine, lock_timeout)
        except (DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            raise self._outage(error) from error
        with self._open_lock:
            self._open[db] = owner
        try:
            self._start(db, owner, read_only)
        except DBAPIError as error:
            self._close(db)
            if error.connection_invalidated and again:  # it died while idle in the pool
                return self._begin(owner, read_only, lock_timeout, again=False)
            raise self._meaning(error, read_only) or error from error
        return db

    def _close(self, db: Transaction) -> None:
        with self._open_lock:
            owner = self._open.pop(db)
        try:
            if owner.interrupted:
                db.invalidate()  # it may have been cut
            elif not db.invalidated:
                self._lift_guard(db)
            Connection.close(db)
        except DBAPIError:  # the rollback found the connection dead, and the pool has dropped it
            Connection.close(db)

    def _note_fault(self, context: ExceptionContext) -> None:
        db, error = context.connection, context.sqlalchemy_exception
        if isinstance(db, Transaction) and isinstance(error, DBAPIError) and db.fault is None:
            # A savepoint lets a handler survive its own errors, but not barrow's lock timeout.
            if db.lock_timeout and self._trouble(error) is Trouble.LOCK_WAIT:
                db.fault = Busy(f"{STORE} is busy: {error.orig}")
            elif context.is_disconnect or not db.in_nested_transaction():
                db.fault = error

    def _meaning(self, error: BaseException, read_only: bool) -> BarrowError | None:
        """barrow's own error for one that is no fault of the code in the transaction."""
        if isinstance(error, Busy):
            return Busy(str(error))
        if not isinstance(error, DBAPIError):
            return None
        trouble = self._trouble(error)
        if trouble is Trouble.OUTAGE:
            return self._outage(error)
        if error.connection_invalidated or (trouble is Trouble.READ_ONLY and not read_only):
            self.engine.dispose()  # after a failover, the pool still leads to the old primary
            try:
                self.probe()
            except Unavailable as outage:
                return outage
            return Disrupted(STORE, error.orig)
        if trouble is Trouble.DEADLOCK:
            return Disrupted(STORE, error.orig)
        return Busy(f"{STORE} is busy: {error.orig}") if trouble is Trouble.LOCK_WAIT else None

    def _outage(self, cause: object) -> Unavailable:
        return Unavailable(STORE, getattr(cause, "orig", cause), self.probe)

    @abstractmethod
    def _start(self, db: Transaction, owner: Owner, read_only: bool) -> None:
        """Begin, with a guard that makes any COMMIT but barrow's fail."""

    @abstractmethod
    def _commit(self, db: Transaction) -> None: ...

    @abstractmethod
    def _lift_guard(self, db: Transaction) -> None: ...

    @abstractmethod
    def _is_intact(self, db: Transaction) -> bool: ...

    @abstractmethod
    def _cut(self, db: Transaction) -> None: ...

    @abstractmethod
    def _trouble(self, error: DBAPIError) -> Trouble | None: ...

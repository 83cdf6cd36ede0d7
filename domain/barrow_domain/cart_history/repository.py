"""The tenants' history tables."""

from datetime import UTC

from sqlalchemy import Connection, Insert
from sqlalchemy.exc import DBAPIError

from barrow_domain.cart_history import tenants
from barrow_domain.cart_history.saving import NotSaved, SaveHistory

_SHOWN_CHARACTERS = 80


class HistoryTables:
    """Only a name that the database's own catalog has given ever gets into a statement."""

    def __init__(self) -> None:
        self._known: frozenset[str] = frozenset()
        self._inserts: dict[str, tuple[Insert, dict[str, object]]] = {}

    def add(self, db: Connection, command: SaveHistory) -> None:
        try:
            insert, options = self._inserts.get(command.tenant) or self._prepare(db, command.tenant)
            db.execute(insert, _row(command), execution_options=options)
        except DBAPIError as error:
            raise NotSaved(str(error.orig).partition("\n")[0]) from error
        except OverflowError:
            raise NotSaved(f"Timestamp {command.timestamp} is out of range in UTC") from None

    def wait_for_no_table(self, db: Connection) -> None:
        """For the rest of this transaction, a table that is locked refuses its row."""
        if db.dialect.name == "postgresql":
            db.exec_driver_sql("set local lock_timeout = '50ms'")

    def _prepare(self, db: Connection, tenant: str) -> tuple[Insert, dict[str, object]]:
        if tenant not in self._known:
            self._known = frozenset(tenants.names(db))
            if tenant not in self._known:
                raise NotSaved(
                    f"there is no tenant {tenant[:_SHOWN_CHARACTERS]!r}: `barrow tenant add` makes one"
                )
        table, options = tenants.locate(db, tenant)
        self._inserts[tenant] = prepared = table.insert().inline(), options
        return prepared


def _row(command: SaveHistory) -> dict[str, object]:
    return {
        "RecommendationsId": str(command.recommendations_id),
        "EventType": _text(command.event_type),
        "CartId": command.cart_id,
        "CustomerId": command.customer_id,
        "CodeStore": _text(command.code_store),
        "Url": _text(command.url),
        "Request": _text(command.request),
        "Response": _text(command.response),
        "StatusCode": command.status_code,
        "DurationMs": command.duration_ms,
        "Message": _text(command.message),
        "Timestamp": command.timestamp.astimezone(UTC),
    }


def _text(text: str | None) -> str | None:
    return text and text.replace("\0", "\ufffd")  # PostgreSQL's text cannot hold a NUL

"""The command that saves one event, and its handler."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol
from uuid import UUID

from sqlalchemy import Connection


@dataclass(frozen=True, slots=True)
class SaveHistory:
    tenant: str
    recommendations_id: UUID
    event_type: str
    cart_id: int | None
    customer_id: int
    code_store: str
    url: str | None
    request: str | None
    response: str | None
    status_code: int | None
    duration_ms: int | None
    message: str | None
    timestamp: datetime  # with a zone


@dataclass(frozen=True, slots=True)
class Result:
    error: str | None = None

    @property
    def is_valid(self) -> bool:
        return self.error is None


class NotSaved(Exception):
    """Its text says why."""


class Repository(Protocol):
    def add(self, db: Connection, command: SaveHistory) -> None:
        """Raise `NotSaved` if it cannot be stored."""


def handle(db: Connection, repository: Repository, command: SaveHistory) -> Result:
    """After an invalid result, the caller has to roll back."""
    try:
        repository.add(db, command)
    except NotSaved as refusal:
        return Result(str(refusal))
    return Result()

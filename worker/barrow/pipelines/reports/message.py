"""The message on `report:queue`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from barrow_domain.reports.definitions import Id

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


def _utc_now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


class ReportMessage(msgspec.Struct, rename="pascal", dict=True):
    """Its `vars()` are for the worker's own notes, and are never sent."""

    record_id: Id
    retry_count: Count = 0
    # Carried along and never read, since producers' clocks, zones and spellings differ.
    enqueue_time: Any = msgspec.field(default_factory=_utc_now)
    generation: Count | None = None

    def log_fields(self) -> dict[str, Any]:
        return {"RecordId": self.record_id, "RetryCount": self.retry_count}


def messages_for(generations: Mapping[int, int]) -> list[ReportMessage]:
    """A first message for each record id, at its generation."""
    now = _utc_now()
    return [ReportMessage(record_id, 0, now, generation) for record_id, generation in generations.items()]

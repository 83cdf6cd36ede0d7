"""The message on `report:queue`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

import barrow
from barrow.codec.syntax import dump_exactly, fold, parse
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


class ReportCodec(barrow.Codec[ReportMessage]):
    def rewrite(self, body: bytes, message: Any, changes: Mapping[str, object]) -> bytes:
        """The known fields get their own names, in whatever case they came: .NET reads the dead list."""
        body = super().rewrite(body, message, changes)
        ours, theirs = parse(self.encode(self.decode(body))), parse(body, keep_surrogates=True)
        if not isinstance(theirs, dict) or fold("RecordId") not in map(fold, theirs):
            return body  # it is in an envelope
        known = set(map(fold, ours))
        return dump_exactly(ours | {key: value for key, value in theirs.items() if fold(key) not in known})


def messages_for(generations: Mapping[int, int]) -> list[ReportMessage]:
    """A first message for each record id, at its generation."""
    now = _utc_now()
    return [ReportMessage(record_id, 0, now, generation) for record_id, generation in generations.items()]

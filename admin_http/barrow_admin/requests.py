"""What the routes take. Each field is an argument of the route's operation.

`also` is JSON Schema for a rule that the fields' types do not show.
"""

from datetime import datetime
from typing import Annotated, Any, ClassVar

import msgspec

from barrow.operations.pages import MAX_PAGE, MAX_PAGE_SIZE
from barrow_domain.commission import periods
from barrow_domain.commission.values import Natural
from barrow_domain.reports.definitions import Id
from barrow_domain.reports.regeneration import MAX_BATCH
from barrow_domain.reports.submission import Answer


class Nothing(msgspec.Struct, frozen=True):
    pass


class Page(msgspec.Struct, frozen=True, rename="camel"):
    page: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)] = 1
    page_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_SIZE)] = 20


class DeadFilter(Page, frozen=True):
    id: str | None = None


class DeadChoice(msgspec.Struct, frozen=True, rename="camel"):
    """Exactly one of `ids`, `oldest` and `all`. `upTo` leaves out those with a higher serial."""

    ids: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_PAGE_SIZE)] | None = None
    oldest: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)] | None = None
    all: bool = False
    up_to: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None

    also: ClassVar[dict[str, Any]] = {
        "oneOf": [
            {"required": ["ids"], "properties": {"ids": {"type": "array"}}},
            {"required": ["oldest"], "properties": {"oldest": {"type": "integer"}}},
            {"required": ["all"], "properties": {"all": {"const": True}}},
        ]
    }

    def __post_init__(self) -> None:
        if sum(map(bool, (self.ids, self.oldest, self.all))) != 1:
            raise ValueError("give exactly one of ids, oldest and all")


class Minutes(msgspec.Struct, frozen=True, rename="camel"):
    minutes: Annotated[int, msgspec.Meta(ge=1, le=24 * 60)] = 60


class PeriodPage(Page, frozen=True):
    period: Annotated[str, msgspec.Meta(pattern=f"^{periods.PATTERN}$")] | None = None


class NewRecord(msgspec.Struct, frozen=True, rename="camel"):
    user_id: Id
    assessment_type_id: Id


class OneRecord(msgspec.Struct, frozen=True, rename="camel"):
    record_id: Id


class Answers(OneRecord, frozen=True):
    answers: list[Answer]


class ManyRecords(msgspec.Struct, frozen=True, rename="camel"):
    record_ids: list[Id] | None = None  # the operation refuses none, with a code of its own

    also: ClassVar[dict[str, Any]] = {
        "required": ["recordIds"],
        "allOf": [{"properties": {"recordIds": {"type": "array", "minItems": 1, "maxItems": MAX_BATCH}}}],
    }


class NewRecharge(msgspec.Struct, frozen=True, rename="camel"):
    allocation_id: Natural
    sales_count: Natural
    sales_amount: Natural
    event_id: str | int | None = None
    occurred_at: datetime | None = None


class HeldChoice(msgspec.Struct, frozen=True, rename="camel"):
    event_ids: Annotated[
        list[Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]],
        msgspec.Meta(min_length=1, max_length=MAX_PAGE_SIZE),
    ]


class RecordFilter(Page, frozen=True):
    status: Id | None = None
    user_id: Id | None = None
    assessment_type_id: Id | None = None

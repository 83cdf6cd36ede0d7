"""What the routes take. Each field is an argument of the route's operation."""

from datetime import datetime
from typing import Annotated

import msgspec

from barrow.operations import MAX_PAGE, MAX_PAGE_SIZE
from barrow_domain.commission.values import Natural
from barrow_domain.reports.definitions import Id
from barrow_domain.reports.submission import Answer


class Nothing(msgspec.Struct, frozen=True):
    pass


class Page(msgspec.Struct, frozen=True, rename="camel"):
    page: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)] = 1
    page_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_SIZE)] = 20


class NewRecord(msgspec.Struct, frozen=True, rename="camel"):
    user_id: Id
    assessment_type_id: Id


class OneRecord(msgspec.Struct, frozen=True, rename="camel"):
    record_id: Id


class Answers(OneRecord, frozen=True):
    answers: list[Answer]


class ManyRecords(msgspec.Struct, frozen=True, rename="camel"):
    record_ids: list[Id] | None = None


class NewRecharge(msgspec.Struct, frozen=True, rename="camel"):
    allocation_id: Natural
    sales_count: Natural
    sales_amount: Natural
    event_id: str | int | None = None
    occurred_at: datetime | None = None


class RecordFilter(Page, frozen=True):
    status: Id | None = None
    user_id: Id | None = None
    assessment_type_id: Id | None = None

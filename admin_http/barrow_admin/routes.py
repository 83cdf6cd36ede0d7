"""The API, as a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import msgspec

from barrow import Pipeline, operations, settings
from barrow.operations import DeadPage, Length, Queue
from barrow.pipelines import commission
from barrow.pipelines.commission.operations import StatsQuery
from barrow.pipelines.reports import operations as reports
from barrow.pipelines.reports.operations import BatchOutcome, RecordId
from barrow_admin.access import Role
from barrow_admin.requests import (
    Answers,
    ManyRecords,
    NewRecharge,
    NewRecord,
    Nothing,
    OneRecord,
    Page,
    RecordFilter,
)
from barrow_domain.reports.reading import RecordPage, RecordStatus, Report

A = TypeVar("A")


@dataclass(frozen=True)
class Route(Generic[A]):
    """`request` is a GET's query or a POST's body.

    The operation is called with its fields, and with the `pipeline` that a {name} in the path names.
    """

    method: Literal["GET", "POST"]
    path: str
    request: type[msgspec.Struct]
    answer: type[A]
    operation: Callable[..., A]


@dataclass(frozen=True)
class Section:
    """Routes that share a prefix, the role that opens them, and the store they cannot do without."""

    prefix: str
    role: Role
    store: Literal["redis", "database"]
    routes: list[Route[Any]]


def sections(pipelines: Sequence[Pipeline[Any]]) -> list[Section]:
    queues = Section(
        "/api/admin/queues",
        Role.ADMIN,
        "redis",
        [
            Route("GET", "", Nothing, list[Queue], partial(operations.queues, pipelines)),
            Route("GET", "/{name}/length", Nothing, Length, operations.length),
            Route("GET", "/{name}/dead", Page, DeadPage, operations.dead_messages),
            Route("POST", "/{name}/pause", Nothing, Queue, operations.pause),
            Route("POST", "/{name}/resume", Nothing, Queue, operations.resume),
        ],
    )
    # By the setting, not by `pipelines`: a user's own `shop:reports` is named reports too.
    served = {name.lower().replace("_", "-") for name in settings().pipelines}
    built_in = {"reports": _REPORTS, "commission": _COMMISSION}
    return [queues, *(section for name, own in built_in.items() if name in served for section in own)]


_COMMISSION = [
    Section(
        "/api/commission",
        Role.PRODUCER,
        "database",
        [
            Route("POST", "/recharge", NewRecharge, commission.Accepted, commission.recharge),
            Route("GET", "/stats", StatsQuery, commission.Stats, commission.stats),
        ],
    ),
]

_REPORTS = [
    Section(
        "/api/assessment",
        Role.PRODUCER,
        "database",
        [
            Route("POST", "/create", NewRecord, RecordId, reports.create),
            Route("POST", "/submitAnswers", Answers, RecordId, reports.submit_answers),
            Route("GET", "/getResultStatus", OneRecord, RecordStatus, reports.result_status),
            Route("GET", "/getResult", OneRecord, Report, reports.result),
        ],
    ),
    Section(
        "/api/admin/assessmentRecord",
        Role.ADMIN,
        "database",
        [
            Route("POST", "/regenerateReport", OneRecord, RecordId, reports.regenerate),
            Route("POST", "/batchRegenerateReport", ManyRecords, BatchOutcome, reports.regenerate_many),
            Route("GET", "/getList", RecordFilter, RecordPage, reports.list_records),
        ],
    ),
]

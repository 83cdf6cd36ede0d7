"""What an admin can do to any pipeline's queue, from the command line or the sidecar.

Every function blocks, and raises `barrow.Unavailable` when the queue's store is down.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
import structlog

from barrow import Pipeline

MAX_PAGE = 2**31 - 1
MAX_PAGE_SIZE = 1000

log = structlog.get_logger()


class Queue(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    waiting: int
    running: int
    delayed: int
    dead: int
    paused: bool


class Length(msgspec.Struct, frozen=True, rename="camel"):
    length: int


class Worker(msgspec.Struct, frozen=True, rename="camel"):
    pipeline: str
    name: str
    host: str
    pid: int
    running: int


class DeadMessage(msgspec.Struct, frozen=True, rename="camel"):
    """In `body`, a byte that is not UTF-8 is shown as \\xNN."""

    id: str
    body: str
    error: str
    traceback: str
    attempt: int
    crashes: int
    died_at: datetime | None


class DeadPage(msgspec.Struct, frozen=True, rename="camel"):
    items: list[DeadMessage]
    total: int
    page: int
    page_size: int


def queues(pipelines: Iterable[Pipeline[Any]]) -> list[Queue]:
    return [_queue(pipeline) for pipeline in pipelines]


def length(pipeline: Pipeline[Any]) -> Length:
    return Length(pipeline.source.counts().waiting)


def workers(pipelines: Iterable[Pipeline[Any]]) -> list[Worker]:
    return [
        Worker(pipeline.name, worker.name, worker.host, worker.pid, worker.running)
        for pipeline in pipelines
        for worker in pipeline.source.workers()
    ]


def dead_messages(pipeline: Pipeline[Any], page: int, page_size: int) -> DeadPage:
    """Newest first."""
    items = [
        DeadMessage(
            letter.id,
            letter.body.decode(errors="backslashreplace"),
            letter.error,
            letter.traceback,
            letter.attempt,
            letter.crashes,
            letter.died_at,
        )
        for letter in pipeline.source.dead_letters((page - 1) * page_size, page_size)
    ]
    return DeadPage(items, pipeline.source.counts().dead, page, page_size)


def pause(pipeline: Pipeline[Any]) -> Queue:
    pipeline.source.set_paused(True)
    log.info("admin paused a pipeline", pipeline=pipeline.name)
    return _queue(pipeline)


def resume(pipeline: Pipeline[Any]) -> Queue:
    pipeline.source.set_paused(False)
    log.info("admin resumed a pipeline", pipeline=pipeline.name)
    return _queue(pipeline)


def _queue(pipeline: Pipeline[Any]) -> Queue:
    counts = pipeline.source.counts()
    return Queue(pipeline.name, counts.waiting, counts.running, counts.delayed, counts.dead, counts.paused)

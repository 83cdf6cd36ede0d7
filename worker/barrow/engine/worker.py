"""The top of the task tree."""

from collections.abc import Iterable
from typing import Any

import anyio

from barrow.config import settings
from barrow.engine import inbox, outbox
from barrow.engine.consume import consume
from barrow.engine.outcomes import unwrap
from barrow.engine.pipeline import Pipeline, Servable
from barrow.engine.quarantine import Quarantine
from barrow.engine.shutdown import Shutdown
from barrow.errors import BarrowError, ConfigError


async def serve(*items: Servable) -> None:
    """Run pipelines and periodic jobs until cancelled. Cancelling drains them."""
    await work(items, Shutdown())


async def relay_outbox(*pipelines: Pipeline[Any]) -> None:
    """Send what transactions have enqueued, until cancelled. For a process that serves nothing."""
    await outbox.relay_forever([pipeline.source for pipeline in pipelines])


async def work(items: Iterable[Servable], shutdown: Shutdown) -> None:
    pipelines = _distinct(items)
    try:
        async with anyio.create_task_group() as chores:
            if settings().database_url:
                chores.start_soon(relay_outbox, *pipelines)
            if any(inbox.table in pipeline.tables for pipeline in pipelines):
                chores.start_soon(inbox.prune_forever)
            await _consume_all(pipelines, shutdown)
            chores.cancel_scope.cancel()
    except* BarrowError as mistakes:
        raise unwrap(mistakes.exceptions[0]) from None


async def _consume_all(pipelines: list[Pipeline[Any]], shutdown: Shutdown) -> None:
    quarantine = Quarantine()
    grace = anyio.CancelScope(shield=True)

    async def count_down() -> None:
        with grace:
            await shutdown.count_down(settings().grace_seconds)

    async with anyio.create_task_group() as timer:
        timer.start_soon(count_down)
        try:
            async with anyio.create_task_group() as consumers:
                for pipeline in pipelines:
                    consumers.start_soon(consume, pipeline, quarantine, shutdown)
                try:
                    await shutdown.draining.wait()
                finally:
                    shutdown.draining.set()  # cancellation, or one pipeline's bug, drains the rest
        finally:
            grace.cancel()


def _distinct(items: Iterable[Servable]) -> list[Pipeline[Any]]:
    pipelines = list(dict.fromkeys(pipeline for item in items for pipeline in item.pipelines()))
    if not pipelines:
        raise ConfigError("there is no pipeline to run: name one, or set BARROW_PIPELINES")
    served: dict[str, Pipeline[Any]] = {}
    for pipeline in pipelines:
        if (other := served.setdefault(pipeline.source.address, pipeline)) is not pipeline:
            raise ConfigError(
                f"{other.name} and {pipeline.name} both read {pipeline.source.address}: only one may"
            )
    return pipelines

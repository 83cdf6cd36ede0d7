"""One pipeline's life in a worker."""

from functools import partial
from typing import Any

import anyio
import structlog

from barrow.config import setting
from barrow.database import database
from barrow.database.pool import STORE
from barrow.engine.failures import handle_failures
from barrow.engine.holdings import Holdings, take_all
from barrow.engine.jobs import Claim, current_pipeline
from barrow.engine.outages import retry_while_unavailable
from barrow.engine.outcomes import DONE
from barrow.engine.pipeline import Pipeline
from barrow.engine.quarantine import Quarantine
from barrow.engine.shutdown import Shutdown, unless
from barrow.engine.source import Consumer
from barrow.engine.stats import Stats
from barrow.engine.threads import in_thread
from barrow.engine.watchdog import PATIENCE_SECONDS, watch
from barrow.errors import Busy, Unavailable

log = structlog.get_logger()

_UPKEEP_SECONDS = 0.5
_LAST_SETTLE_SECONDS = 1.5


async def consume(pipeline: Pipeline[Any], stats: Stats, quarantine: Quarantine, shutdown: Shutdown) -> None:
    """Run one pipeline until it has drained. Only `shutdown` ends it: cancelling would lose outcomes."""
    current_pipeline.set(pipeline.name)
    with anyio.CancelScope(shield=True):
        await unless(shutdown.draining, partial(prepare, pipeline, stats))
        if shutdown.draining.is_set():
            return
        consumer = pipeline.source.consumer()
        holdings = stats.holdings = Holdings(
            pipeline.concurrency,
            pipeline.slot_size,
            pipeline.ahead_seconds,
            pipeline.max_jobs,
            consumer.exchange,
        )
        quarantine.enrol(holdings)

        async with anyio.create_task_group() as services:
            services.start_soon(consumer.keep_alive)
            services.start_soon(keep_up, consumer)
            services.start_soon(pipeline.run_jobs, pipeline, holdings)
            services.start_soon(watch, pipeline, consumer, holdings, shutdown.grace_over)
            services.start_soon(handle_failures, pipeline, holdings)
            services.start_soon(settle, consumer, holdings, stats)
            log.info("pipeline started", source=pipeline.source.address, concurrency=pipeline.concurrency)

            async with anyio.create_task_group() as receiver:
                receiver.start_soon(receive, pipeline, consumer, holdings, stats, quarantine)
                await shutdown.draining.wait()
                holdings.close()
                receiver.cancel_scope.cancel()
            await drain(consumer, holdings, shutdown)
            services.cancel_scope.cancel()


async def prepare(pipeline: Pipeline[Any], stats: Stats) -> None:
    """Refuse to start on a mistake, but wait for a store that is down."""

    async def check() -> list[str]:
        try:
            return await in_thread(pipeline.check, abandon=True)
        except Busy as error:
            raise Unavailable(STORE, error) from error
        finally:
            stats.checked = True

    for warning in await retry_while_unavailable(check):
        log.warning(warning)


async def receive(
    pipeline: Pipeline[Any], consumer: Consumer, holdings: Holdings, stats: Stats, quarantine: Quarantine
) -> None:
    async def claim(limit: int) -> list[Claim]:
        ask = partial(stats.timing, "receiver", partial(consumer.receive, limit))
        claims = await retry_while_unavailable(ask, pipeline.error_pause)
        stats.recovered += len([claim for claim in claims if claim.crashes])
        return claims

    while True:
        claims = await claim(await holdings.room())
        holdings.admit(await quarantine.screen(claims, holdings, claim))


async def settle(consumer: Consumer, holdings: Holdings, stats: Stats) -> None:
    """Store whatever has ended, in one round trip."""
    verbose = setting("log_level") == "debug"
    while True:
        (outcomes, stored), released_before = await holdings.outcomes(), stats.outcomes["released"]
        if outcomes:
            await retry_while_unavailable(
                partial(stats.timing, "settler", partial(consumer.settle, outcomes))
            )
        outcomes += stored
        stats.count(outcomes, take_all(holdings.durations), sum(take_all(holdings.duplicates)))
        holdings.settled(outcomes, handed_back=stats.outcomes["released"] - released_before)
        if verbose:
            for claim in [claim for claim, outcome in outcomes if outcome is DONE]:
                log.debug("job done", id=claim.id, attempt=claim.attempt)


async def keep_up(consumer: Consumer) -> None:
    async def free_locks(workers: list[str]) -> None:
        await retry_while_unavailable(
            lambda: in_thread(partial(database().end_transactions, workers=workers), abandon=True)
        )

    async with anyio.create_task_group() as tasks:
        while True:
            dead_workers = await retry_while_unavailable(consumer.upkeep)
            if dead_workers and setting("database_url"):
                tasks.start_soon(free_locks, dead_workers)
            await anyio.sleep(_UPKEEP_SECONDS)


async def drain(consumer: Consumer, holdings: Holdings, shutdown: Shutdown) -> None:
    """Let running jobs finish. After the grace time the watchdog stops the rest, and they are handed back."""
    await unless(shutdown.grace_over, holdings.until_empty)
    with anyio.move_on_after(PATIENCE_SECONDS + _LAST_SETTLE_SECONDS):
        await holdings.until_empty()
    try:
        await consumer.leave()
    except Unavailable as outage:
        if holdings.held:
            log.warning("jobs are left for another worker to recover", jobs=holdings.held, error=str(outage))
    log.info("pipeline stopped")

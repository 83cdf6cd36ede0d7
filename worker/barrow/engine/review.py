"""The reviewer: turns each failure into an outcome, and does what has to come before that is stored."""

from contextlib import suppress
from typing import Any

import anyio
import structlog
from msgspec.structs import replace

from barrow.database import database
from barrow.engine.holdings import Holdings
from barrow.engine.jobs import Claim, Job
from barrow.engine.outages import outlast, wait_out
from barrow.engine.outcomes import Dead, Outcome, Retry, decide, describe, is_outage, trace, unwrap
from barrow.engine.pipeline import Pipeline
from barrow.engine.quarantine import FATAL_CRASHES
from barrow.engine.threads import in_thread
from barrow.errors import Busy, Unavailable

log = structlog.get_logger()


async def review(pipeline: Pipeline[Any], holdings: Holdings) -> None:
    outages: set[str] = set()
    one_at_a_time = anyio.Lock()

    async def sit_out(outage: Unavailable) -> None:
        with holdings.closed():
            await wait_out(outage, lambda: in_thread(outage.probe or bool, abandon=True))
        outages.remove(outage.store)

    async def bury(claim: Claim, job: Job[Any], dead: Dead) -> None:
        async with one_at_a_time:
            holdings.conclude(claim, await _run_on_dead(pipeline, job, dead))

    async with anyio.create_task_group() as tasks:
        while True:
            for claim, failure in await holdings.failures():
                error = unwrap(failure)
                if isinstance(error, Unavailable) and is_outage(error) and error.store not in outages:
                    outages.add(error.store)
                    tasks.start_soon(sit_out, error)
                job = _job_of(pipeline, claim)
                outcome = _judge(pipeline, claim, job, error)
                if isinstance(outcome, Dead) and job and pipeline.on_dead:
                    tasks.start_soon(bury, claim, job, outcome)
                else:
                    holdings.conclude(claim, outcome)
            await anyio.lowlevel.checkpoint()


def _job_of(pipeline: Pipeline[Any], claim: Claim) -> Job[Any] | None:
    # Past the limit of crashes, it is reading the message or `on_dead` that kills the process.
    if claim.crashes > FATAL_CRASHES + 1:
        return None
    with suppress(Exception):
        return claim.job or pipeline.open(claim)
    return None


def _judge(pipeline: Pipeline[Any], claim: Claim, job: Job[Any] | None, error: BaseException) -> Outcome:
    outcome = decide(error, claim.attempt, claim.retry or pipeline.retry)
    fields: dict[str, object] = {"id": job.id if job else claim.id, "attempt": claim.attempt}
    # These hooks run on a message that the handler may have spoiled. The outcome is stored regardless.
    try:
        if job and pipeline.log_fields:
            fields |= pipeline.log_fields(job.message)
        if job and isinstance(outcome, Retry) and outcome.spent:
            outcome = replace(outcome, body=pipeline.body_for_retry(claim, job))
    except Exception as problem:
        fields["problem"] = describe(problem)

    match outcome:
        case Retry(spent=True):
            log.warning(
                "job failed", **fields, retry_in=outcome.after, error=outcome.error, exception=trace(error)
            )
        case Dead():
            log.error("job is dead", **fields, error=outcome.error, exception=outcome.traceback)
        case Retry():
            log.debug("job postponed", **fields, retry_in=outcome.after, reason=outcome.error)
        case _ if not is_outage(error):
            log.info("job interrupted", **fields, reason=str(error))
    return outcome


async def _run_on_dead(pipeline: Pipeline[Any], job: Job[Any], dead: Dead) -> Dead:
    def run() -> None:
        assert pipeline.on_dead
        with database().transaction(lock_timeout=5) as db:
            pipeline.on_dead(job, dead.error, db)

    while True:
        try:
            await outlast(lambda: in_thread(run, abandon=True))
        except Busy:
            continue
        except Exception as error:
            log.error("on_dead failed", id=job.id, attempt=job.attempt, exception=trace(error))
            return replace(dead, error=f"{dead.error} (and on_dead failed: {describe(error)})")
        return dead

"""The pipelines whose backlogs an admin looks at."""

import anyio

import barrow


@barrow.pipeline(barrow.RedisList("listed"), concurrency=1000, timeout=3600)
async def listed(job: barrow.Job[bytes]) -> None:
    await anyio.sleep_forever()


@barrow.pipeline(barrow.Asynq("shop", "order"))
async def tasks(job: barrow.Job[bytes]) -> None: ...


@barrow.pipeline(barrow.Sqs("events"))
async def events(job: barrow.Job[bytes]) -> None: ...


@barrow.periodic("0 0 1 1 *")
def yearly() -> None: ...

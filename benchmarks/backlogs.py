"""Dead messages in bulk, stored as a worker would store them."""

from typing import Any

import anyio
from psycopg import Connection

from barrow.engine.outcomes import Dead
from barrow.engine.source import Source

_STEP = 2_000
_DEATH = Dead("ValueError: out of stock", '  File "shop.py", line 12, in orders\n    reserve(order)\n' * 5)


def bodies(first: int, stop: int) -> list[bytes]:
    return [b'{"order_id":%d}' % number for number in range(first, stop)]


def bury(source: Source, count: int) -> None:
    async def fail_them_all() -> None:
        worker = source.consumer()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(worker.keep_alive)
            for first in range(0, count, _STEP):
                source.send(sent := bodies(first, min(first + _STEP, count)))
                left = len(sent)
                while left:
                    claims = await worker.receive(left)
                    await worker.settle([(claim, _DEATH) for claim in claims])
                    left -= len(claims)
            await worker.leave()
            tasks.cancel_scope.cancel()

    anyio.run(fail_them_all, backend="trio")


def bury_in_table(db: Connection[Any], source: Source, count: int) -> None:
    """The rows of an SQS queue's dead messages, since moto could not deliver so many."""
    db.execute(
        """insert into barrow_sqs_messages (queue, id, state, adopted, attempt, crashes, worker, due_at,
                                            hidden_until, died_at, error, traceback, body)
           select %s, md5(n::text)::uuid, 'dead', false, 1, 0, 'gone', at, at, at, %s, %s,
                  convert_to('{"order_id":' || n || '}', 'UTF8')
           from generate_series(1, %s) n, lateral (select 1.7e9 + n / 10 as at) moment""",
        [source.address, _DEATH.error, _DEATH.traceback, count],
    )
    db.execute("vacuum analyze barrow_sqs_messages")

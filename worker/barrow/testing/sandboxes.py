"""The real engine around a user's pipelines, with queues in memory and a database of its own."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from unittest.mock import patch

import trio
from trio.testing import MockClock

from barrow.database import database
from barrow.engine import outbox
from barrow.engine.jobs import Claim
from barrow.engine.outcomes import Outcome
from barrow.engine.pipeline import Pipeline, declared
from barrow.engine.shutdown import Shutdown
from barrow.engine.source import Consumer, DeadLetter
from barrow.engine.worker import enlist, work
from barrow.errors import BarrowError
from barrow.sources.memory import Memory, MemoryConsumer
from barrow.testing.clock import run
from barrow_domain import migrations

M = TypeVar("M")

_STEP_SECONDS = 0.05
_MOST_WAITS = 1_000


@contextmanager
def sandbox(*pipelines: Pipeline[Any], database_url: str | None = None) -> Iterator["Sandbox"]:
    """Within the block, every declared pipeline has a queue in memory. The sandbox serves those named."""
    with ExitStack() as undo:
        url = database_url or f"sqlite:///{Path(undo.enter_context(TemporaryDirectory())) / 'sandbox.db'}"
        undo.enter_context(patch.dict(os.environ, BARROW_DATABASE_URL=url))
        undo.callback(database().pool.close_idle)
        with database().transaction() as db:
            migrations.upgrade(db)
            migrations.create_missing(db, {table for pipeline in pipelines for table in pipeline.tables})
        queues: dict[str, _Queue] = {}
        for pipeline in list(declared):
            queue = queues.setdefault(pipeline.source.address, _Queue(pipeline.source.address))
            undo.enter_context(patch.object(pipeline, "source", queue))
        yield Sandbox(pipelines, queues)


class Sandbox:
    """Each of `run`, `cancel` and `crash` is one worker's life. `now` is the virtual time, from 0."""

    def __init__(self, pipelines: Sequence[Pipeline[Any]], queues: "dict[str, _Queue]") -> None:
        self.now = 0.0
        self._pipelines = pipelines
        self._queues = {queue.address: queue for queue in queues.values()}
        self._served = [self._queue(pipeline) for pipeline in pipelines]

    def run(self, seconds: float | None = None) -> None:
        """Work until every message is done or dead, or for so many seconds, and then drain."""
        self._live(seconds, lambda shutdown: None)

    def cancel(self, after: float = 0) -> None:
        """Shut down with no grace time, `after` seconds in: running jobs are cancelled and handed back."""
        self._live(after, lambda shutdown: shutdown.grace_over.set())

    def crash(self, after: float = 0) -> None:
        """Die `after` seconds in, with no outcome stored: all that was claimed is delivered again."""
        with ExitStack() as undo:
            for queue in self._served:
                undo.enter_context(patch.object(queue, "doomed", True))
            self.cancel(after)

    def enqueued(self, pipeline: Pipeline[M]) -> list[M]:
        """Every message sent to this pipeline so far, by the test or by a handler."""
        self._send_outbox()
        return [pipeline.codec.decode(body) for body in self._queue(pipeline).sent]

    def dead(self, pipeline: Pipeline[Any]) -> list[DeadLetter]:
        """Its dead letters, oldest first."""
        return list(self._queue(pipeline).dead)

    def _queue(self, pipeline: Pipeline[Any]) -> "_Queue":
        if not isinstance(pipeline.source, _Queue):
            raise BarrowError(f"{pipeline.name} has to be declared before the sandbox opens")
        return pipeline.source

    def _live(self, seconds: float | None, stop: Callable[[Shutdown], None]) -> None:
        async def life() -> None:
            shutdown = Shutdown()
            async with trio.open_nursery() as worker:
                worker.start_soon(work, enlist(self._pipelines), shutdown)
                await self._pass_time(math.inf if seconds is None else self.now + seconds)
                shutdown.draining.set()
                stop(shutdown)
            self.now = trio.current_time()

        self._send_outbox()
        try:
            run(life, start=self.now)
        except* BarrowError as mistakes:
            raise mistakes.exceptions[0] from None

    async def _pass_time(self, until: float) -> None:
        clock, waits = trio.lowlevel.current_clock(), 0
        assert isinstance(clock, MockClock)
        await trio.sleep(1e-6)  # the clock waits for threads, so the first jobs get going
        while (now := trio.current_time()) < until:
            if not any(queue.waiting or queue.counts().running for queue in self._served):
                next_due = min([queue.delayed[0][0] for queue in self._served if queue.delayed] + [until])
                if next_due == math.inf:
                    return
                if (waits := waits + 1) > _MOST_WAITS and until == math.inf:
                    raise BarrowError("jobs are still being retried: give run() a number of seconds")
                clock.jump(max(0, next_due - now))
            await trio.sleep_until(min(trio.current_time() + _STEP_SECONDS, until))

    def _send_outbox(self) -> None:
        for address in outbox.queues_with_rows(set(self._queues)):
            while outbox.send(self._queues[address]):
                pass


class _Queue(Memory):
    doomed = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.sent: list[bytes] = []

    def send(self, bodies: Sequence[bytes], delay: float = 0, ids: Sequence[str] | None = None) -> None:
        self.sent += bodies
        super().send(bodies, delay, ids)

    def consumer(self) -> Consumer:
        return _DoomedConsumer(self) if self.doomed else MemoryConsumer(self)


class _DoomedConsumer(MemoryConsumer):
    async def settle(self, outcomes: Sequence[tuple[Claim, Outcome]]) -> None:
        await trio.lowlevel.checkpoint()

    async def leave(self) -> None:
        self._queue.dismiss(self._name, crashed=True)

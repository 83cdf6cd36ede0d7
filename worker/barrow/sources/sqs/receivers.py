"""Several polls at once, which together never ask for more than the worker has room for."""

import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import anyio

from barrow.engine.notifier import Notifier
from barrow.engine.outages import PAUSE_SECONDS
from barrow.engine.threads import in_thread
from barrow.errors import Busy, Unavailable
from barrow.sources.sqs.deliveries import Delivery
from barrow.sources.sqs.policy import Policy
from barrow.sources.sqs.queue import BATCH, Queue

T = TypeVar("T")

_POLL_SECONDS = 1  # a poll that is given up still hides what it takes, so shutdown waits for it
_MOST_POLLS = 16
_SYSTEM_ATTRIBUTES = ["ApproximateReceiveCount", "MessageGroupId", "SentTimestamp"]


class Receivers:
    """One while the queue is empty, and one more after each answer that brings messages."""

    def __init__(self, queue: Queue, policy: Policy, changed: Notifier) -> None:
        self._queue, self._policy, self._changed = queue, policy, changed
        self.closed = False
        self.outages: dict[object, Unavailable] = {}
        self._open: list[int] = []  # how many messages each poll has asked for
        self._allowed = 1
        self._rest_until = 0.0
        self._hurried = False

    async def run(self, room: Callable[[], int], fetch: Callable[[int], Awaitable[bool]]) -> None:
        """Call `fetch` whenever there is room. It says whether it found anything."""

        def size() -> int:
            if self.closed:
                return 0
            if self._hurried:
                return max(min(room(), BATCH), 0)
            if len(self._open) >= self._allowed or time.monotonic() < self._rest_until:
                return 0
            wanted = min(room() - sum(self._open), BATCH)
            return max(wanted, 0) if wanted == BATCH or not self._open else 0  # SQS charges by the call

        async def receive(count: int) -> None:
            found = await fetch(count)
            self._open.remove(count)
            self._allowed = min(self._allowed + 1, _MOST_POLLS) if found else 1
            self._changed.notify()

        async with anyio.create_task_group() as polls:
            while True:
                await self._changed.until(size)
                self._open.append(count := size())
                self._hurried = False
                polls.start_soon(receive, count)

    async def until_quiet(self) -> None:
        """Wait for the open polls, unless SQS has gone silent."""
        with anyio.move_on_after(_POLL_SECONDS + 0.75):
            await self._changed.until(lambda: not self._open)

    def rest(self, seconds: float) -> None:
        self._rest_until = time.monotonic() + seconds

    def hurry(self) -> None:
        """Fetch once more as soon as there is room, without waiting for the open polls."""
        if not self.outages:
            self._hurried = True
            self._changed.notify()

    async def poll(self, count: int) -> list[Delivery]:
        # With the same attempt id, a FIFO queue gives again what a lost answer had in it.
        attempt = {"ReceiveRequestAttemptId": uuid.uuid4().hex} if self._queue.fifo else {}
        return await self.persist(partial(self._poll, count, attempt)) or []

    async def persist(self, call: Callable[[], T]) -> T | None:
        """Repeat a blocking call until its store answers. None if the worker left first."""
        try:
            while not self.closed:
                try:
                    return await in_thread(call, abandon=True)
                except Unavailable as outage:
                    self.outages[call], self._allowed = outage, 1
                except Busy:
                    pass
                with anyio.move_on_after(PAUSE_SECONDS):
                    await self._changed.until(lambda: self.closed)
            return None
        finally:
            self.outages.pop(call, None)

    def _poll(self, count: int, attempt: dict[str, str]) -> list[Delivery]:
        visibility, asked_at = self._policy.visibility, time.monotonic()
        answer = self._queue.call(
            "receive_message",
            MaxNumberOfMessages=count,
            VisibilityTimeout=visibility,
            WaitTimeSeconds=_POLL_SECONDS,
            MessageSystemAttributeNames=_SYSTEM_ATTRIBUTES,
            MessageAttributeNames=["All"],
            **attempt,
        )
        return [Delivery.of(message, asked_at, visibility) for message in answer.get("Messages", ())]

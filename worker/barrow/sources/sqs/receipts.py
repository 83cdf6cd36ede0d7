"""What SQS is told about received messages: keep hiding these, delete those, show those again.

SQS hides a message for whole seconds. So for a short delay with a fraction, it is hidden for somewhat longer,
and this worker shows it when it is due. If the worker dies first, SQS does.
"""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import anyio
import structlog

from barrow.engine.threads import in_thread
from barrow.errors import Unavailable
from barrow.sources.sqs.alarm import Alarm
from barrow.sources.sqs.deliveries import Delivery
from barrow.sources.sqs.queue import BATCH, Entry, Queue, is_throttled

T = TypeVar("T")
log = structlog.get_logger()

_PARALLEL_CALLS = 16
_SHORT_SECONDS = 60  # on a longer delay, a fraction of a second is not worth a call
_SPARE_SECONDS = 1  # for the call that shows a message, which must not arrive once another worker has it


class Receipts:
    """A delivery leaves its list once SQS has answered, so a failed call can be repeated."""

    def __init__(self, queue: Queue, visibility: int) -> None:
        self._queue, self._visibility = queue, visibility
        self.held: set[Delivery] = set()
        self._to_delete: list[Delivery] = []
        self._to_hide: list[tuple[Delivery, float]] = []
        self._to_show: list[tuple[float, int, Delivery]] = []  # a heap, by when each is due
        self._numbers, self._alarm, self._shows = itertools.count(), Alarm(), True
        self._extending = threading.Lock()
        self._deleting, self._hiding = anyio.Lock(fast_acquire=True), anyio.Lock(fast_acquire=True)
        self._calls = anyio.CapacityLimiter(_PARALLEL_CALLS)

    def extend(self) -> None:
        """Keep the held messages hidden. This runs in a thread of its own."""
        soon = time.monotonic() + self._visibility * 2 / 3
        for batch in _batches([each for each in self.held.copy() if each.expires_at < soon]):
            with self._extending, suppress(Unavailable):  # the other calls report an outage
                asked_at = time.monotonic()
                wanted = [(each, int(each.hiding(self._visibility))) for each in batch if each in self.held]
                wanted = [(each, seconds) for each, seconds in wanted if seconds and not each.lapsed]
                failures = self._change_visibility(wanted)
                for position, (delivery, seconds) in enumerate(wanted):
                    failure = failures.get(position)
                    if not failure and not delivery.lapsed:
                        delivery.expires_at = asked_at + seconds
                    elif failure and failure["SenderFault"] and not is_throttled(failure):
                        delivery.expires_at = 0

    def delete_later(self, delivery: Delivery) -> None:
        self._to_delete.append(delivery)

    def hide_later(self, delivery: Delivery, seconds: float) -> None:
        self._to_hide.append((delivery, seconds))

    async def delete(self, then: Callable[[Delivery, bool], None]) -> None:
        """`then` hears of each delivery, and whether it was deleted."""

        def call(batch: Sequence[Delivery]) -> dict[int, Entry]:
            return self._queue.call_batch(
                "delete_message_batch", [{"ReceiptHandle": d.handle} for d in batch]
            )

        def answered(delivery: Delivery, failure: Entry | None) -> None:
            if failure:
                log.warning(
                    "a message was not deleted, and will come again", id=delivery.id, error=failure["Code"]
                )
            then(delivery, failure is None)

        async with self._deleting:
            await self._in_parallel(self._to_delete, len(self._to_delete), call, answered)

    async def hide(self, first: Callable[[], Awaitable[None]]) -> None:
        """Do `first`, then hide what was waiting before it. One that SQS refuses has its timeout."""

        def call(batch: Sequence[tuple[Delivery, float]]) -> dict[int, Entry]:
            with self._extending:  # an extension that is on its way would undo this
                pass
            # A lapsed handle is stale, and its message may be another worker's.
            live = [position for position, (each, _) in enumerate(batch) if not each.lapsed]
            failures = self._change_visibility([(batch[n][0], self._whole(*batch[n])) for n in live])
            return {live[position]: failure for position, failure in failures.items()}

        def answered(hidden: tuple[Delivery, float], failure: Entry | None) -> None:
            delivery, seconds = hidden
            if self._will_show(seconds) and not failure and not delivery.lapsed:
                due = asked_at + seconds
                # The handle stays ours while it is hidden, and the body is not needed.
                kept = replace(delivery, body=b"", expires_at=due + _SPARE_SECONDS / 2)
                heapq.heappush(self._to_show, (due, next(self._numbers), kept))
                self._alarm.set(due - time.monotonic())

        async with self._hiding:
            count, asked_at = len(self._to_hide), time.monotonic()
            await first()
            await self._in_parallel(self._to_hide, count, call, answered)

    async def show_when_due(self, first: Callable[[], Awaitable[None]]) -> None:
        """Runs until cancelled. `first` is as for `hide`."""
        while True:
            await self._alarm.wait()
            while self._to_show and self._to_show[0][0] <= time.monotonic():
                self.hide_later(heapq.heappop(self._to_show)[2], 0)
            if self._to_show:
                self._alarm.set(self._to_show[0][0] - time.monotonic())
            with suppress(Unavailable):  # the other calls report it
                await self.hide(first)

    def stop_showing(self) -> None:
        """For a worker that leaves: the soonest, for one round of calls, lose their spare second."""
        self._shows = False
        for due, _, delivery in heapq.nsmallest(_PARALLEL_CALLS * BATCH, self._to_show):
            self.hide_later(delivery, due - time.monotonic())
        self._to_show.clear()

    def _will_show(self, seconds: float) -> bool:
        return self._shows and seconds < _SHORT_SECONDS and seconds % 1 > 0

    def _whole(self, delivery: Delivery, seconds: float) -> int:
        return math.ceil(delivery.hiding(seconds + _SPARE_SECONDS * self._will_show(seconds)))

    def _change_visibility(self, wanted: Sequence[tuple[Delivery, int]]) -> dict[int, Entry]:
        entries = [{"ReceiptHandle": each.handle, "VisibilityTimeout": seconds} for each, seconds in wanted]
        return self._queue.call_batch("change_message_visibility_batch", entries)

    async def _in_parallel(
        self,
        pending: list[T],
        count: int,
        call: Callable[[Sequence[T]], dict[int, Entry]],
        answered: Callable[[T, Entry | None], None],
    ) -> None:
        outages: list[Unavailable] = []

        async def send(batch: Sequence[T]) -> None:
            try:
                async with self._calls:
                    failures = await in_thread(call, batch, abandon=True)
            except Unavailable as outage:
                pending.extend(batch)
                outages.append(outage)
            else:
                for position, item in enumerate(batch):
                    if (failure := failures.get(position)) and is_throttled(failure):
                        pending.append(item)
                        outages.append(Unavailable(self._queue.store, failure["Code"]))
                    else:
                        answered(item, failure)

        taken, pending[:count] = pending[:count], []
        if taken:
            async with anyio.create_task_group() as calls:
                for batch in _batches(taken):
                    calls.start_soon(send, batch)
        if outages:
            raise outages[0]


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[first : first + BATCH] for first in range(0, len(items), BATCH))

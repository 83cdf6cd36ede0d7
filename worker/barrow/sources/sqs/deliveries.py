"""The messages that a worker has in hand, and the order in which they may run."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from barrow.durations import checked_delay
from barrow.engine.jobs import NO_HEADERS
from barrow.sources.sqs.attributes import Headers, headers_of
from barrow.sources.sqs.queue import LONGEST_HIDING, Entry
from barrow.sources.sqs.sending import DELAY_ATTRIBUTE, ID_ATTRIBUTE, TOKEN


@dataclass(eq=False, slots=True)
class Delivery:
    """One receipt of a message. Its times are on the monotonic clock."""

    id: str
    body: bytes
    handle: str | None  # None for one that came from the table, not from SQS
    expires_at: float  # no later than when others can take it
    received_at: float = field(default_factory=time.monotonic)
    headers: Headers = field(default_factory=lambda: NO_HEADERS)
    group: str | None = None
    receives: int = 1
    early_by: float = 0  # what is left of a delay that SQS could not apply
    attempt: int = 1
    crashes: int = 0
    has_row: bool = False
    cancelled: bool = False

    @classmethod
    def of(cls, message: Entry, asked_at: float, visibility: int) -> Self:
        system, attributes = message.get("Attributes", {}), message.get("MessageAttributes", {})
        own: dict[str, Any] = {name: value.get("StringValue", "") for name, value in attributes.items()}
        job_id = own[ID_ATTRIBUTE] if TOKEN.fullmatch(own.get(ID_ATTRIBUTE, "")) else message["MessageId"]
        body = message["Body"].encode(errors="surrogatepass")
        delivery = cls(job_id, body, message["ReceiptHandle"], asked_at + visibility, asked_at)
        delivery.headers = headers_of(attributes) if attributes else NO_HEADERS
        delivery.group = system.get("MessageGroupId")
        delivery.receives = int(system.get("ApproximateReceiveCount", 1))
        if DELAY_ATTRIBUTE in own:
            with suppress(ValueError):  # any producer can set the attribute
                due_at = int(system["SentTimestamp"]) / 1000 + checked_delay(float(own[DELAY_ATTRIBUTE]))
                delivery.early_by = max(0, due_at - time.time())
        return delivery

    @property
    def lapsed(self) -> bool:
        return time.monotonic() >= self.expires_at

    def hiding(self, seconds: float) -> float:
        """As much of that as SQS still allows for this receipt."""
        return max(0, min(seconds, self.received_at + LONGEST_HIDING - time.monotonic()))


class Lines:
    """Deliveries that have not started. If `ordered`, each waits for the one before it in its group."""

    def __init__(self, ordered: bool) -> None:
        self._ordered = ordered
        self.ready: deque[tuple[Delivery, float]] = deque()  # and since when
        self._behind: dict[Delivery, list[Delivery]] = {}

    def add(self, deliveries: Iterable[Delivery], held_back: Iterable[Delivery] = ()) -> list[Delivery]:
        """Line up one answer's deliveries, but for `held_back`. Returns those that are stuck behind these."""
        groups: dict[object, list[Delivery]] = {}
        for delivery in deliveries:
            groups.setdefault((self._ordered and delivery.group) or delivery, []).append(delivery)
        stuck, skipped = [], set(held_back)
        for line in groups.values():
            first_gap = next((n for n, delivery in enumerate(line) if delivery in skipped), len(line))
            self._start(line[:first_gap])
            stuck += [delivery for delivery in line[first_gap:] if delivery not in skipped]
        return stuck

    def take(self, limit: int) -> list[Delivery]:
        return [self.ready.popleft()[0] for _ in range(min(limit, len(self.ready)))]

    def take_waiting_since(self, moment: float) -> list[Delivery]:
        return self.take(sum(since <= moment for _, since in self.ready))

    def advance(self, done: Delivery) -> None:
        self._start(self.break_up(done))

    def break_up(self, head: Delivery) -> list[Delivery]:
        """Those that were waiting for it."""
        return self._behind.pop(head, [])

    def _start(self, line: list[Delivery]) -> None:
        if line:
            self.ready.append((line[0], time.monotonic()))
        if line[1:]:
            self._behind[line[0]] = line[1:]

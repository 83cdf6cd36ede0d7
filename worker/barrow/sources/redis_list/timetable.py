"""A list that feeds itself one message per tick of a schedule, however many workers watch it."""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from barrow.engine.source import Consumer
from barrow.sources import redis
from barrow.sources.redis_list.consumer import ListConsumer
from barrow.sources.redis_list.entries import script
from barrow.sources.redis_list.source import RedisList

LatestTick = Callable[[datetime], datetime]


class Timetable(RedisList):
    def __init__(self, name: str, latest_tick: LatestTick) -> None:
        super().__init__(f"barrow:periodic:{name}")
        self._latest_tick = latest_tick

    def offer(self, now: datetime) -> None:
        """Queue the last tick up to `now`. It stands for all those that were missed."""
        tick = self._latest_tick(now)
        with redis.reaching(key=self.key) as server:
            script("timetable")(server, self.key, int(tick.timestamp()), msgspec.json.encode(tick))

    def consumer(self) -> Consumer:
        return _TimetableConsumer(self)


class _TimetableConsumer(ListConsumer):
    def __init__(self, timetable: Timetable) -> None:
        super().__init__(timetable.key, bare=False)
        self._timetable = timetable

    def _upkeep(self) -> list[str]:
        with redis.reaching() as server:
            seconds, _ = server.time()  # one clock for every pod
        self._timetable.offer(datetime.fromtimestamp(seconds, UTC))
        return super()._upkeep()

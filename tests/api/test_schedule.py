"""Periodic jobs. The tests give the timetable its time, so no real hour passes."""

from datetime import UTC, datetime, timedelta

import pytest

import barrow
from barrow.engine.outcomes import DONE
from tests.support.serving import serving
from tests.support.waiting import eventually_async

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def hourly():
    return barrow.periodic("0 * * * *", name="hourly")(lambda: None)


def queued(redis):
    return [
        datetime.fromisoformat(body.decode().strip('"'))
        for body in redis.lrange("barrow:periodic:hourly", 0, -1)
    ]


def test_three_pods_queue_a_tick_once_and_none_from_before_the_job_existed(redis):
    for now in (NOON - HOUR / 2, NOON - timedelta(seconds=1), NOON, NOON + HOUR / 2):
        for pod in (hourly(), hourly(), hourly()):
            pod.timetable.offer(now)
        assert queued(redis) == ([NOON] if now >= NOON else [])


def test_one_run_stands_for_all_the_ticks_that_were_missed(redis):
    hourly().timetable.offer(NOON)
    hourly().timetable.offer(NOON + 5.5 * HOUR)
    assert queued(redis) == [NOON + 5 * HOUR]


async def test_a_tick_waits_for_the_run_before_it(redis):
    timetable = hourly().timetable
    timetable.offer(NOON)
    timetable.offer(NOON + HOUR)
    pod = timetable.consumer()
    (running,) = await pod.receive(1)
    timetable.offer(NOON + 2 * HOUR)
    assert queued(redis) == []
    await pod.settle([(running, DONE)])
    timetable.offer(NOON + 2 * HOUR)
    assert queued(redis) == [NOON + 2 * HOUR]


@pytest.mark.parametrize(
    "start", [datetime(2026, 3, 28, 12, tzinfo=UTC), datetime(2026, 10, 24, 12, tzinfo=UTC)]
)
@pytest.mark.parametrize(("cron", "runs"), [("30 2 * * *", 1), ("0 * * * *", 24)])
def test_a_change_of_daylight_saving_neither_skips_nor_repeats_a_tick(start, cron, runs, monkeypatch):
    monkeypatch.setenv("BARROW_TIME_ZONE", "Europe/Berlin")
    job = barrow.periodic(cron)(lambda: None)
    moments = [start + timedelta(minutes=10 * step) for step in range(24 * 6 + 1)]
    ticks = [job.latest_tick(now).timestamp() for now in moments]
    assert ticks == sorted(ticks)
    assert all(tick <= now.timestamp() for tick, now in zip(ticks, moments, strict=True))
    assert len(set(ticks)) - 1 == runs


async def test_two_workers_run_each_tick_once(redis):
    ticks = []

    async def note(tick):
        ticks.append(tick)

    every_second = barrow.periodic("* * * * * *")
    async with serving(every_second(note)), serving(every_second(note)):
        await eventually_async(lambda: len(ticks) >= 3)
    assert ticks == sorted(set(ticks))


async def test_a_parameter_with_a_default_does_not_get_the_tick():
    seen = []
    await barrow.periodic("0 * * * *")(lambda days=30: seen.append(days)).run_now()
    assert seen == [30]

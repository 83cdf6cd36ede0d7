"""When a failed job runs again, on the virtual clock."""

import random
import sys
from datetime import timedelta
from types import SimpleNamespace
from typing import TypedDict

import anyio
import msgspec
import pytest
import trio

import barrow
from barrow.sources.memory import Memory
from tests.support.serving import Order, orders, run_until_idle

pytestmark = pytest.mark.virtual_clock


async def test_a_failing_job_is_retried_after_10_30_and_60_seconds_and_then_is_dead():
    runs = []

    @barrow.pipeline(Memory(), retry=barrow.Backoff(10, 30, 60))
    async def failing(job: barrow.Job[Order]):
        runs.append((job.id, job.attempt, trio.current_time()))
        raise RuntimeError("no luck")

    failing.enqueue(Order(1))
    await run_until_idle(failing, timeout=200)

    (letter,) = failing.source.dead_letters()
    assert runs == [(letter.id, 1, 0), (letter.id, 2, 10), (letter.id, 3, 40), (letter.id, 4, 100)]
    assert (letter.error, letter.attempt) == ("RuntimeError: no luck", 4)
    assert letter.traceback.splitlines()[1].endswith("in failing")


async def test_a_job_that_waits_for_its_retry_holds_up_no_other():
    finished = {}

    @barrow.pipeline(Memory(), concurrency=1)
    async def picky(job: barrow.Job[Order]):
        assert job.message.order_id > 0 or job.attempt > 1
        finished[job.message.order_id] = trio.current_time()

    picky.enqueue_many(orders(3))
    await run_until_idle(picky)
    assert finished == {1: 0, 2: 0, 0: 10}


async def test_a_backoff_for_ever_repeats_its_last_delay():
    times = []

    @barrow.pipeline(Memory(), retry=barrow.Backoff(1, 2, forever=True))
    async def stubborn(job):
        times.append(trio.current_time())
        assert job.attempt == 6

    stubborn.enqueue({})
    await run_until_idle(stubborn)
    assert times == [0, 1, 3, 5, 7, 9]


async def test_reject_skips_the_retries_even_from_inside_a_task_group():
    @barrow.pipeline(Memory())
    async def rejecting(job):
        async with anyio.create_task_group():
            raise barrow.Reject("no such customer")

    rejecting.enqueue({})
    await run_until_idle(rejecting)
    assert [(d.error, d.attempt) for d in rejecting.source.dead_letters()] == [
        ("Reject: no such customer", 1)
    ]


async def test_postponing_spends_no_attempt():
    runs = []

    @barrow.pipeline(Memory(), retry=barrow.Backoff())
    async def patient(job):
        runs.append((job.attempt, trio.current_time()))
        if len(runs) < 3:
            raise barrow.Postpone(5)

    patient.enqueue({})
    await run_until_idle(patient)
    assert runs == [(1, 0), (1, 5), (1, 10)]


async def test_a_message_can_count_its_own_attempts_and_keeps_unknown_fields():
    class Counted(msgspec.Struct, rename="pascal"):
        retry_count: int = 0

    @barrow.pipeline(Memory(), retry_count="retry_count")
    async def failing(job: barrow.Job[Counted]):
        raise RuntimeError

    failing.enqueue_bodies([b'{"retryCount":2,"Trace":638765432109876543.10}'])
    await run_until_idle(failing, timeout=70)
    (letter,) = failing.source.dead_letters()
    assert (letter.body, letter.attempt) == (b'{"retryCount":3,"Trace":638765432109876543.10}', 4)


class Progress(msgspec.Struct):
    tries: int | None = None
    step: int = 0


@pytest.mark.parametrize("kind", [Progress, TypedDict("Counts", {"tries": int}, total=False)])
async def test_a_count_that_is_none_or_absent_starts_at_zero(kind):
    failing = barrow.pipeline(Memory(), message=kind, retry_count="tries")(lambda job: 1 / 0)
    failing.enqueue_bodies([b"{}"])
    await run_until_idle(failing, timeout=120)
    (letter,) = failing.source.dead_letters()
    assert (letter.body, letter.attempt) == (b'{"tries":3}', 4)


async def test_a_job_whose_changes_cannot_be_kept_is_dead_with_both_errors():
    @barrow.pipeline(Memory(), retry_count="tries")
    async def failing(job: barrow.Job[Progress]):
        job.message.step = "two"
        raise RuntimeError("boom")

    failing.enqueue_bodies([b'{"step":1}'])
    await run_until_idle(failing)
    (letter,) = failing.source.dead_letters()
    assert (letter.body, letter.attempt) == (b'{"step":1}', 1)
    assert "boom" in letter.error and "$.step" in letter.error


async def test_a_broken_retry_policy_or_log_hook_harms_only_its_job():
    class Broken:
        def delay(self, attempt):
            return float("nan")

    fields = {"event": 1, "error": 2, "id": 3}
    policy = barrow.pipeline(Memory("a"), retry=Broken())(lambda job: 1 / 0)
    hook = barrow.pipeline(Memory("b"), retry=barrow.Backoff(1), log_fields=lambda _: fields)(
        lambda job: 1 / 0
    )
    policy.enqueue({})
    hook.enqueue({})
    await run_until_idle(policy, hook)
    assert [each.source.dead_letters()[0].attempt for each in (policy, hook)] == [1, 2]


async def times_of(error, delay=0, **options):
    """When each attempt at a job that always raises this ran, and its dead letter."""
    times = []

    @barrow.pipeline(Memory(), **options)
    async def failing(job):
        times.append(trio.current_time())
        raise error

    failing.enqueue({}, delay=delay)
    await run_until_idle(failing, timeout=200)
    return times, failing.source.dead_letters()[0]


@pytest.mark.parametrize(
    ("after", "expected"),
    [(7, [0, 7, 14]), (timedelta(seconds=1.5), [0, 1.5, 3]), (-1, [0, 0, 0]), (None, [0, 10, 40])],
)
async def test_retry_chooses_the_delay_and_spends_an_attempt(after, expected):
    times, letter = await times_of(barrow.Retry(after, "rate limited"), retry=barrow.Backoff(10, 30))
    assert (times, letter.error, letter.attempt) == (expected, "Retry: rate limited", 3)


async def test_an_exponential_backoff_doubles_up_to_its_cap_with_jitter():
    random.seed(1)
    policy = barrow.Backoff.exponential(first=1, cap=timedelta(seconds=10), retries=6)
    for attempt, longest in enumerate([1, 2, 4, 8, 10, 10], 1):
        delays = [policy.delay(attempt) for _ in range(200)]
        assert longest / 2 <= min(delays) < 0.55 * longest < 0.95 * longest < max(delays) <= longest
    times, letter = await times_of(RuntimeError(), retry=policy)
    assert len(times) == letter.attempt == 7
    assert barrow.Backoff.exponential(1, 60, 10**9).delay(10**8) <= 60


async def test_spans_of_time_may_be_timedeltas():
    second = timedelta(seconds=1)
    times, _ = await times_of(
        RuntimeError(), 5 * second, retry=barrow.Backoff(2 * second), error_pause=second
    )
    assert times == [5, 7]

    @barrow.pipeline(Memory(), timeout=3 * second, retry=barrow.Backoff())
    async def slow(job):
        await anyio.sleep_forever()

    slow.enqueue({})
    await run_until_idle(slow)
    assert slow.source.dead_letters()[0].error == "TimedOut: still running after 3 s"
    assert barrow.periodic("* * * * *", timeout=60 * second)(lambda: None).pipelines()[0].timeout == 60


async def test_a_time_that_has_passed_means_at_once():
    times = []

    @barrow.pipeline(Memory(), retry=barrow.Backoff())
    async def late(job):
        times.append(trio.current_time())
        if len(times) < 3:
            raise barrow.Postpone([-1, timedelta(days=-1)][len(times) - 1])

    late.enqueue({}, delay=-5)
    await run_until_idle(late)
    assert (times, late.source.dead_letters()) == ([0, 0, 0], [])


@pytest.mark.parametrize(
    "delay",
    [lambda _: 1 / 0, sys.exit, lambda _: "5", lambda _: True, lambda _: 1e99, lambda: 1, lambda _: [1]],
)
async def test_a_job_whose_retry_policy_is_broken_is_dead_with_both_errors(delay):
    _, letter = await times_of(RuntimeError("no luck"), retry=SimpleNamespace(delay=delay))
    assert letter.error.startswith("RuntimeError: no luck (and the retry policy failed: ")


@pytest.mark.parametrize(
    "make",
    [
        lambda: barrow.Backoff(-1),
        lambda: barrow.Backoff([1, 2]),
        lambda: barrow.Backoff.exponential(0, 10, 3),
        lambda: barrow.Backoff.exponential(10, 1, 3),
        lambda: barrow.Backoff.exponential(1, 10, -1),
        lambda: barrow.Retry(after="30"),
        lambda: barrow.Postpone(float("nan")),
    ],
)
async def test_a_delay_that_makes_no_sense_is_refused(make):
    with pytest.raises((TypeError, ValueError), match=r"delay|first|retries"):
        make()

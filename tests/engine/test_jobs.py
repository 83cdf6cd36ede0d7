"""A job's life, on the virtual clock."""

import contextvars
import sys

import anyio
import msgspec
import pytest
import trio
from structlog.testing import capture_logs

import barrow
from barrow.sources.memory import Memory, MemoryConsumer
from tests.support.serving import Order, orders, run_until_idle, serving
from tests.support.waiting import eventually_async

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
    assert "in failing" in letter.traceback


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
    assert (letter.body, letter.attempt) == (b'{"RetryCount":3,"Trace":638765432109876543.10}', 4)


async def test_a_timeout_cancels_only_its_own_job_and_spends_an_attempt():
    finished = []

    @barrow.pipeline(Memory(), timeout=5, retry=barrow.Backoff())
    async def sleepy(job: barrow.Job[Order]):
        await anyio.sleep(job.message.order_id)
        finished.append(job.message.order_id)

    sleepy.enqueue(Order(50))
    sleepy.enqueue(Order(4), delay=3)
    await run_until_idle(sleepy)
    assert finished == [4]
    assert [d.error for d in sleepy.source.dead_letters()] == ["TimedOut: still running after 5 s"]


async def test_a_handler_that_swallows_its_cancellation_has_not_succeeded():
    @barrow.pipeline(Memory(), timeout=1, retry=barrow.Backoff())
    async def careless(job):
        try:
            await anyio.sleep_forever()
        except BaseException:
            return

    careless.enqueue({})
    await run_until_idle(careless)
    assert careless.source.counts().dead == 1


async def test_a_handler_that_outlasts_its_timeout_is_given_up_but_keeps_its_slot():
    started = []

    @barrow.pipeline(Memory(), concurrency=1, timeout=1, retry=barrow.Backoff())
    async def shielded(job: barrow.Job[Order]):
        started.append(trio.current_time())
        with anyio.CancelScope(shield=True):
            await anyio.sleep(job.message.order_id)

    shielded.enqueue_many([Order(20), Order(0)])
    async with serving(shielded):
        await anyio.sleep(10)
        assert shielded.source.counts() == barrow.Counts(1, 0, 0, 1, False)
        await eventually_async(lambda: len(started) == 2)
    assert started == [0, 20]


@pytest.mark.parametrize("bad", [b"", b"\xff\xfe", b"[" * 100_000, b'{"order_id":"x"}', b" " * 5_000_000])
async def test_an_unreadable_message_is_dead_at_once_and_harms_no_other(bad):
    seen = []

    @barrow.pipeline(Memory())
    async def reader(job: barrow.Job[Order]):
        seen.append(job.message.order_id)

    reader.source.send([b'{"order_id":1}', bad, b'{"order_id":2}'])
    await run_until_idle(reader, timeout=1)
    assert sorted(seen) == [1, 2]
    assert [(d.body, d.error[:10]) for d in reader.source.dead_letters()] == [(bad, "BadMessage")]


async def test_a_handler_that_calls_exit_harms_only_its_job():
    @barrow.pipeline(Memory(), retry=barrow.Backoff())
    async def quitter(job: barrow.Job[Order]):
        if job.message.order_id == 1:
            sys.exit(3)

    quitter.enqueue_many(orders(3))
    await run_until_idle(quitter)
    assert [d.error for d in quitter.source.dead_letters()] == ["SystemExit: 3"]


async def test_a_context_variable_does_not_leak_into_the_next_job():
    tenant = contextvars.ContextVar("tenant", default=None)
    seen = []

    @barrow.pipeline(Memory(), concurrency=1)
    async def leaky(job: barrow.Job[Order]):
        before = tenant.get()
        tenant.set(job.message.order_id)
        await anyio.sleep(1)
        seen.append((before, tenant.get()))

    leaky.enqueue_many(orders(2))
    await run_until_idle(leaky)
    assert seen == [(None, 0), (None, 1)]


async def test_as_many_jobs_run_at_once_as_the_concurrency_allows():
    started = []

    @barrow.pipeline(Memory(), concurrency=3)
    async def slow(job):
        started.append(trio.current_time())
        await anyio.sleep(10)

    slow.enqueue_many([{}] * 7)
    await run_until_idle(slow)
    assert started == [0, 0, 0, 10, 10, 10, 20]


async def test_messages_claimed_ahead_are_handed_back_when_jobs_turn_slow():
    @barrow.pipeline(Memory(), concurrency=2)
    async def turning(job: barrow.Job[Order]):
        await anyio.sleep(0 if job.message.order_id < 300 else 10)

    turning.enqueue_many(orders(1000))
    async with serving(turning):
        await anyio.sleep(0.05)
        assert turning.source.counts().running > 2
        await anyio.sleep(0.5)
        assert turning.source.counts() == barrow.Counts(698, 2, 0, 0, False)


async def test_without_claiming_ahead_the_next_message_waits_until_the_last_is_settled():
    claimed = set()

    @barrow.pipeline(Memory(), concurrency=1, claim_ahead=False)
    async def serial(job):
        claimed.add(serial.source.counts().running)

    serial.enqueue_many([{}] * 50)
    await run_until_idle(serial)
    assert claimed == {1}


async def test_an_outage_stops_the_pipeline_spends_no_attempt_and_is_logged_once():
    runs = []

    def probe():
        if len(runs) < 10:
            runs.append("refused")
            raise ConnectionError

    @barrow.pipeline(Memory(), concurrency=1, retry=barrow.Backoff())
    async def mailer(job: barrow.Job[Order]):
        try:
            probe()
        except ConnectionError as error:
            raise barrow.Unavailable("the mail server", "refused", probe) from error
        runs.append((job.message.order_id, job.attempt))

    mailer.enqueue_many(orders(2))
    with capture_logs() as lines:
        await run_until_idle(mailer)
    assert runs[10:] == [(0, 1), (1, 1)]
    assert [line["event"] for line in lines if "store" in line] == [
        "store is down; waiting for it",
        "store is back",
    ]


async def test_after_an_error_while_listening_the_pipeline_listens_again_after_its_pause():
    class Flaky(Memory):
        def consumer(self):
            consumer = super().consumer()
            receive = consumer.receive

            async def fail_once(limit):
                consumer.receive = receive
                raise barrow.Unavailable("memory", "gone")

            consumer.receive = lambda limit: fail_once(limit) if trio.current_time() == 0 else receive(limit)
            return consumer

    times = []

    @barrow.pipeline(Flaky(), error_pause=5)
    async def listener(job):
        times.append(trio.current_time())

    listener.enqueue({})
    await run_until_idle(listener)
    assert times == [5]


async def test_a_job_whose_claim_was_taken_is_cancelled_and_runs_again():
    events = []

    @barrow.pipeline(Memory())
    async def long(job):
        try:
            await anyio.sleep(20)
            events.append(("finished", job.attempt))
        except anyio.get_cancelled_exc_class():
            events.append(("cancelled", job.attempt))
            raise

    long.enqueue({})
    async with serving(long):
        await anyio.sleep(1)
        long.source.dismiss(long.source.workers()[0].name, crashed=True)
        await eventually_async(lambda: len(events) == 2)
    assert events == [("cancelled", 1), ("finished", 1)]


async def crash_holding_the_next_message(source, times):
    for _ in range(times):
        (claim,) = await source.consumer().receive(1)
        source.dismiss(claim.worker, crashed=True)


async def test_a_job_recovered_twice_runs_alone_in_its_worker():
    running, company = [], {}

    async def handler(job: barrow.Job[Order]):
        running.append(job.message.order_id)
        await anyio.sleep(1)
        company[job.message.order_id] = len(running) - 1
        await anyio.sleep(1)
        running.remove(job.message.order_id)

    ours, theirs = barrow.pipeline(Memory("a"))(handler), barrow.pipeline(Memory("b"))(handler)
    ours.enqueue_many([Order(100), Order(101), Order(102)])
    await crash_holding_the_next_message(ours.source, times=2)
    theirs.enqueue_many(orders(40))
    await run_until_idle(ours, theirs)
    assert len(company) == 43
    assert company[100] == 0
    assert company[101] > 0


async def test_a_job_that_has_killed_five_workers_is_dead_without_running():
    seen = []

    @barrow.pipeline(Memory())
    async def handler(job: barrow.Job[Order]):
        seen.append(job.message.order_id)

    handler.enqueue_many(orders(2))
    await crash_holding_the_next_message(handler.source, times=5)
    await run_until_idle(handler)
    assert seen == [1]
    assert "worker died 5 times" in handler.source.dead_letters()[0].error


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


async def test_one_job_at_a_time_keeps_the_queues_order_although_claims_are_handed_back(monkeypatch):
    receive, seen = MemoryConsumer.receive, []

    async def receive_slowly(self, limit):
        claims = await receive(self, limit)
        await anyio.sleep(0.15 if len(seen) > 100 else 0)
        return claims

    monkeypatch.setattr(MemoryConsumer, "receive", receive_slowly)

    @barrow.pipeline(Memory(), concurrency=1)
    async def uneven(job: barrow.Job[Order]):
        seen.append(job.message.order_id)
        await anyio.sleep(0.5 if job.message.order_id % 150 == 149 else 0.0002)

    uneven.enqueue_many(orders(600))
    await run_until_idle(uneven, timeout=600)
    assert seen == list(range(600))

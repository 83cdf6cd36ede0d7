"""Cancelling a worker at any moment drains it, and loses nothing."""

import anyio
import pytest
import trio

import barrow
from barrow.sources.memory import Memory, MemoryConsumer
from tests.support.serving import Order, orders, run_until_idle, serving

pytestmark = pytest.mark.virtual_clock


class CancelAtStep(trio.abc.Instrument):
    """Trio runs a task from one checkpoint to the next in one step."""

    def __init__(self, steps, scope):
        self.steps_left, self.scope = steps, scope

    def before_task_step(self, task):
        self.steps_left -= 1
        if self.steps_left == 0:
            self.cancelled_at = trio.current_time()
            self.scope.cancel()


def story():
    """Job 0 succeeds, job 1 succeeds on its retry, and job 2 ends dead."""
    ended = []

    @barrow.pipeline(Memory(), concurrency=2, retry=barrow.Backoff(0.3))
    async def handler(job: barrow.Job[Order]):
        await anyio.sleep(0.05)
        await anyio.lowlevel.checkpoint()
        ended.append((job.message.order_id, job.attempt))
        assert job.message.order_id < job.attempt

    handler.enqueue_many(orders(3))
    return handler, ended


@pytest.mark.parametrize("grace", [0, 25])
async def test_cancellation_at_every_checkpoint_loses_nothing_and_repeats_nothing(grace, monkeypatch):
    monkeypatch.setenv("BARROW_GRACE_SECONDS", str(grace))
    monkeypatch.setattr("barrow.engine.watchdog._TICK_SECONDS", 0.03)  # so that it catches jobs mid-run
    task = trio.lowlevel.current_task()
    nurseries = task.child_nurseries
    for steps in range(1, 10_000):
        pipeline, ended = story()
        began = trio.current_time()
        with trio.CancelScope() as scope:
            trio.lowlevel.add_instrument(instrument := CancelAtStep(steps, scope))
            await barrow.serve(pipeline)
        trio.lowlevel.remove_instrument(instrument)
        assert task.child_nurseries == nurseries
        assert pipeline.source.counts().running == 0
        was_over = pipeline.source.counts() == barrow.Counts(0, 0, 0, 1, False)

        await run_until_idle(pipeline)
        assert sorted(ended) == [(0, 1), (1, 1), (1, 2), (2, 1), (2, 2)], f"cancelled at step {steps}"
        assert [letter.body for letter in pipeline.source.dead_letters()] == [b'{"order_id":2}']
        if was_over and instrument.cancelled_at - began > 0.6:
            break
    assert 50 < steps < 9_999


async def test_a_retry_keeps_its_time_across_a_restart():
    runs = []

    @barrow.pipeline(Memory())
    async def flaky(job):
        runs.append((job.attempt, trio.current_time()))
        assert job.attempt > 1

    flaky.enqueue({})
    async with serving(flaky):
        await anyio.sleep(4)
    assert trio.current_time() == 4
    await run_until_idle(flaky)
    assert runs == [(1, 0), (2, 10)]


async def test_the_drain_lets_running_jobs_finish_and_starts_no_more():
    finished = []

    @barrow.pipeline(Memory(), concurrency=2)
    async def slow(job: barrow.Job[Order]):
        await anyio.sleep(20)
        finished.append(job.message.order_id)

    slow.enqueue_many(orders(5))
    async with serving(slow):
        await anyio.sleep(1)
    assert (sorted(finished), trio.current_time()) == ([0, 1], 20)
    assert slow.source.counts() == barrow.Counts(3, 0, 0, 0, False)


async def test_shutdown_hands_back_the_job_without_spending_an_attempt():
    runs = []

    @barrow.pipeline(Memory(), concurrency=1)
    async def endless(job: barrow.Job[Order]):
        runs.append((job.id, job.message.order_id, job.attempt))
        if len(runs) == 1:
            await anyio.sleep_forever()

    endless.enqueue_many(orders(2))
    async with serving(endless):
        await anyio.sleep(1)
    assert trio.current_time() == pytest.approx(26, abs=0.2)
    await run_until_idle(endless)
    assert runs[1] == runs[0]
    assert [order_id for _, order_id, _ in runs] == [0, 0, 1]


async def test_an_outcome_is_stored_during_the_drain_although_the_store_was_down_at_first(monkeypatch):
    settle = MemoryConsumer.settle

    async def settle_from_ten_seconds(self, outcomes):
        if trio.current_time() < 10:
            raise barrow.Unavailable("memory", "restarting")
        await settle(self, outcomes)

    monkeypatch.setattr(MemoryConsumer, "settle", settle_from_ten_seconds)

    @barrow.pipeline(Memory())
    async def quick(job):
        pass

    quick.enqueue({})
    async with serving(quick):
        await anyio.sleep(1)
    assert quick.source.counts() == barrow.Counts(0, 0, 0, 0, False)


async def test_a_bug_in_one_pipeline_drains_the_others_and_is_raised():
    class Buggy(Memory):
        def consumer(self):
            consumer = super().consumer()
            consumer.revoked = lambda claim: 1 / 0
            return consumer

    async def handler(job):
        await anyio.sleep(5)

    buggy, sound = barrow.pipeline(Buggy("a"))(handler), barrow.pipeline(Memory("b"))(handler)
    buggy.enqueue({})
    sound.enqueue({})
    with pytest.RaisesGroup(ZeroDivisionError, flatten_subgroups=True):
        await barrow.serve(buggy, sound)
    assert sound.source.counts() == barrow.Counts(0, 0, 0, 0, False)
    assert buggy.source.counts().running == 1  # for another worker to recover

import pytest

from barrow.pipelines.reports import build
from barrow.pipelines.reports.message import ReportMessage


@pytest.fixture
def sweep(monkeypatch):
    """Runs the sweep twice: once to note, and once to queue."""
    monkeypatch.setenv("BARROW_REPORT_STUCK_SECONDS", "0")

    async def twice():
        [job] = build().periodic
        await job.run_now()
        await job.run_now()

    return twice


async def test_the_sweep_waits_for_an_empty_queue_that_is_not_paused(records, redis, queue, sweep):
    await sweep()
    records.add(41)
    queue.push(99)
    await sweep()
    assert queue.waiting() == [{"RecordId": 99}]

    redis.delete("report:queue")
    build().source.set_paused(True)
    await sweep()
    assert queue.waiting() == []

    build().source.set_paused(False)
    await sweep()
    assert [(m["RecordId"], m["RetryCount"], m["Generation"]) for m in queue.waiting()] == [(41, 0, 0)]


async def test_the_sweep_leaves_a_record_whose_retry_is_pending(records, queue, sweep):
    await sweep()
    records.add(41, 42)
    build().enqueue(ReportMessage(41, retry_count=1), delay=600)
    build().enqueue_bodies([b"not JSON"], delay=600)
    await sweep()
    assert [message["RecordId"] for message in queue.waiting()] == [42]


def test_a_lost_push_is_mended_but_a_record_stuck_before_barrow_came_is_left(records, queue, worker, spawn):
    records.add(40)
    records.add(41, status=4)
    queue.push(41)
    process = worker()
    process.wait_for_log("message dropped")
    records.add(42)
    for _ in range(2):
        assert spawn("barrow", "trigger", "reports-sweep", BARROW_REPORT_STUCK_SECONDS=0).wait() == 0

    process.wait_for_log("report generated", RecordId=42)
    assert records.status(40) == 3

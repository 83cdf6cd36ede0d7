"""`barrow.testing`, as a user's tests use it."""

import anyio
import pytest
from sqlalchemy import Column, Integer, MetaData, Table

import barrow
from barrow.testing import sandbox
from tests.support import manual
from tests.support.serving import Order


def test_the_manuals_tests_pass(spawn, tmp_path):
    manual.save_files("docs/tutorial.md", tmp_path)
    manual.save_files("docs/testing.md", tmp_path)
    run = spawn("pytest", "-q", "-p", "no:trio")
    assert run.wait(90) == 0
    assert "2 passed" in run.output


def test_the_examples_of_the_pipelines_page_work():
    page = {}
    exec("".join(manual.blocks("docs/pipelines.md")), page)
    payments, order = page["payments"], page["Order"]
    with sandbox(payments) as box:
        with barrow.transaction() as db:
            db.exec_driver_sql("create table paid (order_id int)")
        payments.enqueue_many([order(1), order(1), order(-1)])
        box.run()
        assert box.enqueued(page["receipts"]) == [order(1)]
        assert [letter.error for letter in box.dead(payments)] == ["Reject: there is no such order"]


def test_days_of_retries_pass_on_the_virtual_clock():
    times = []

    @barrow.pipeline(barrow.RedisList("failing"), retry=barrow.Backoff(3600, 86400))
    async def failing(job):
        times.append(round(anyio.current_time()))
        raise RuntimeError

    with sandbox(failing) as box:
        failing.enqueue({})
        box.run(seconds=5000)
        assert (times, round(box.now), box.dead(failing)) == ([0, 3600], 5000, [])
        box.run()
        assert (times, len(box.dead(failing))) == ([0, 3600, 90000], 1)
    assert isinstance(failing.source, barrow.RedisList)


@pytest.mark.parametrize("fault", ["cancel", "crash"])
def test_a_job_can_be_stopped_midway_and_runs_again_with_no_attempt_spent(fault):
    steps = []

    @barrow.pipeline(barrow.RedisList("slow"))
    async def slow(job: barrow.Job[Order]):
        steps.append(("began", job.attempt))
        await anyio.sleep(10)
        steps.append(("ended", job.attempt))

    with sandbox(slow) as box:
        slow.enqueue(Order(1))
        getattr(box, fault)(after=5)
        box.run()
    assert steps == [("began", 1), ("began", 1), ("ended", 1)]


def test_a_crash_comes_after_the_commit_so_it_shows_what_is_repeated():
    table = Table("paid", MetaData(), Column("n", Integer))
    followed = []

    @barrow.transactional(barrow.RedisList("payments"), tables=[table], after_commit=followed.extend)
    def payments(job, db):
        db.execute(table.insert().values(n=1))

    with sandbox(payments) as box:
        payments.enqueue({})
        box.crash()
        box.run()
        with barrow.transaction() as db:
            assert (db.execute(table.select()).all(), len(followed)) == ([(1,)], 2)


def test_a_job_that_is_retried_for_ever_does_not_hang_the_test(monkeypatch):
    monkeypatch.setattr("barrow.testing.sandboxes._MOST_WAITS", 20)
    hopeless = barrow.pipeline(barrow.RedisList("k"), retry=barrow.Backoff(9, forever=True))(
        lambda job: 1 / 0
    )
    with sandbox(hopeless) as box, pytest.raises(barrow.BarrowError, match="number of seconds"):
        hopeless.enqueue({})
        box.run()

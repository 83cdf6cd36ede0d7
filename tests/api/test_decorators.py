"""Declaring a pipeline, and the example that the README opens with."""

import functools
import threading

import pytest
from sqlalchemy import text

import barrow
from barrow.sources.memory import Memory
from tests.support import manual
from tests.support.serving import Order, orders, run_until_idle
from tests.support.waiting import eventually


def test_the_readmes_example_runs_and_passes_mypy(database, redis, spawn, tmp_path):
    (tmp_path / "shop.py").write_text(manual.blocks("README.md")[0])
    with database.begin() as db:
        db.execute(text("create table paid (order_id int)"))
        db.execute(text("create table clicked (order_id int)"))
    for key in ("emails", "payments", "clicks"):
        redis.lpush(key, '{"order_id": 41}')

    def stored():
        with database.connect() as db:
            return db.execute(text("select * from paid, clicked")).all()

    worker = spawn("barrow", "run", "shop:emails", "shop:payments", "shop:clicks")
    worker.wait_for_output("41 ")
    assert eventually(stored) == [(41, 41)]
    assert worker.stop() == 0
    if database.dialect.name == "sqlite":
        assert spawn("mypy", "--strict", "shop.py").wait(170) == 0


async def test_plain_functions_run_side_by_side_in_threads():
    together = threading.Barrier(50)

    @barrow.pipeline(Memory(), concurrency=50, retry=barrow.Backoff())
    def blocking(job: "barrow.Job[Order]"):
        together.wait(30)

    blocking.enqueue_many(orders(50))
    await run_until_idle(blocking)
    assert blocking.source.counts().dead == 0


async def test_a_job_of_bytes_is_left_undecoded():
    seen = []

    @barrow.pipeline(Memory())
    async def raw(job: barrow.Job[bytes]):
        seen.append(job.message)

    raw.enqueue(b"\xff not json")
    await run_until_idle(raw)
    assert seen == [b"\xff not json"]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_plain_function_that_returns_a_coroutine_has_not_done_its_job():
    async def work(job):
        pass

    wrapped = barrow.pipeline(Memory(), retry=barrow.Backoff())(lambda job: work(job))
    wrapped.enqueue({})
    await run_until_idle(wrapped)
    assert "async def" in wrapped.source.dead_letters()[0].error


async def test_an_async_handler_may_be_an_object_or_stand_behind_a_decorator():
    seen = []

    class Handler:
        async def __call__(self, job: barrow.Job[Order]):
            seen.append(job.message)

    decorated = functools.wraps(Handler().__call__)(lambda job: Handler()(job))
    for handler in (Handler(), decorated):
        pipeline = barrow.pipeline(Memory())(handler)
        pipeline.enqueue(Order(1))
        await run_until_idle(pipeline)
    assert seen == [Order(1)] * 2


async def async_writer(job, db):
    pass


def wrongly_annotated(job: Order):
    pass


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: barrow.pipeline("emails"), "needs a source"),
        (lambda: barrow.pipeline(Memory(), retries=3), "no option 'retries'"),
        (lambda: barrow.pipeline(Memory(), concurrency=0)(lambda job: None), "concurrency is from 1"),
        (lambda: barrow.pipeline(Memory(), retry=3)(lambda job: None), "Backoff"),
        (lambda: barrow.pipeline(Memory())(wrongly_annotated), r"barrow.Job\[YourMessage\]"),
        (lambda: barrow.transactional(Memory())(lambda job: None), r"has to take \(job, db\)"),
        (lambda: barrow.transactional(Memory())(async_writer), "plain def"),
        (lambda: barrow.pipeline(Memory(), on_dead=async_writer), "on_dead is not awaited"),
        (lambda: barrow.periodic("hourly")(print), "not a schedule"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(declare, complaint):
    with pytest.raises(barrow.ConfigError, match=complaint):
        declare()

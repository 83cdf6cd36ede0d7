"""Writes happen once, and a failure is charged to its own job."""

import threading
from collections import Counter
from contextlib import suppress
from contextvars import Context

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

import barrow
from barrow.database.sqlite import SQLite
from barrow.database.transactions import Owner, current_owner
from barrow.engine import inbox
from barrow.engine.pace import Pace
from barrow.sources.memory import Memory
from tests.support.proxy import Proxy
from tests.support.serving import Order, is_idle, orders, run_until_idle, serving
from tests.support.waiting import eventually_async

NO_RETRY = barrow.Backoff()


@pytest.fixture(autouse=True)
def eager_sharing(monkeypatch):
    """Groups form by measured speed, which a loaded machine would spoil."""
    monkeypatch.setattr(Pace, "group_size", 8)
    monkeypatch.setattr("barrow.engine.groups.GROUP_SECONDS", 60)


def create_paid(engine, constraint=""):
    with engine.begin() as db:
        db.exec_driver_sql(f"create table paid (order_id bigint {constraint})")


def pay(db, order_id):
    db.execute(text("insert into paid values (:id)"), {"id": order_id})


def paid(engine):
    with engine.connect() as db:
        return sorted(db.scalars(text("select order_id from paid")))


def payments(kind, misbehave=lambda job, db: None, **options):
    def one(job: barrow.Job[Order], db):
        pay(db, job.message.order_id)
        misbehave(job, db)

    def many(jobs: list[barrow.Job[Order]], db):
        for job in jobs:
            one(job, db)

    options = {"retry": NO_RETRY, **options}
    if kind == "batched":
        return barrow.batched(Memory(), size=8, **options)(many)
    return barrow.transactional(Memory(), share=kind == "shared", **options)(one)


each_kind = pytest.mark.parametrize("kind", ["shared", "alone", "batched"])


@each_kind
async def test_a_message_delivered_again_is_written_once_but_followed_up_each_time(database, kind):
    create_paid(database)
    followed = []
    pipeline = payments(kind, after_commit=followed.extend)
    for _ in range(2):
        pipeline.source.send([b'{"order_id":1}', b'{"order_id":1}', b'{"order_id":2}'], ids=["a", "a", "b"])
        await run_until_idle(pipeline)
    assert paid(database) == [1, 2]
    assert Counter(job.id for job in followed) == {"a": 4, "b": 2}


@each_kind
async def test_equal_messages_are_two_jobs_unless_they_have_a_key(database, kind):
    create_paid(database)
    plain, keyed = payments(kind), payments(kind, key=lambda order: f"\0{'k' * 9000}{order.order_id}")
    plain.enqueue_many([Order(1), Order(1)])
    keyed.enqueue_many([Order(2), Order(2), Order(3)])
    await run_until_idle(plain)
    await run_until_idle(keyed)
    assert paid(database) == [1, 1, 2, 3]


def raises(db):
    raise RuntimeError("at fault")


def swallows_an_error(db):
    with suppress(DBAPIError):
        db.execute(text("select * from nowhere"))


def commits(db):
    with suppress(Exception):
        db.commit()


def commits_in_sql(db):
    with suppress(Exception):
        db.execute(text("commit"))
    pay(db, 99)


def commits_through_the_driver(db):
    db.connection.commit()


def commits_the_transaction_object(db):
    db.get_transaction().commit()


def rolls_back_in_sql(db):
    db.execute(text("rollback"))
    pay(db, 99)


def rolls_back_a_session(db):
    with Session(db) as session:
        session.execute(text("select 1"))
        session.rollback()
    pay(db, 99)


FAULTS = [
    raises,
    swallows_an_error,
    commits,
    commits_in_sql,
    commits_through_the_driver,
    commits_the_transaction_object,
    rolls_back_in_sql,
    rolls_back_a_session,
]


@pytest.mark.parametrize("kind", ["shared", "batched"])
async def test_only_the_jobs_at_fault_fail_and_they_write_nothing(database, kind):
    create_paid(database)
    faults = {3 + 5 * number: fault for number, fault in enumerate(FAULTS)}
    pipeline = payments(kind, lambda job, db: faults.get(job.message.order_id, bool)(db))
    pipeline.enqueue_many(orders(40))
    await run_until_idle(pipeline)
    assert paid(database) == sorted(set(range(40)) - set(faults))
    assert pipeline.source.counts().dead == len(faults)


async def test_a_savepoint_lets_a_handler_survive_a_database_error(database):
    create_paid(database, "unique")

    def pay_again(job, db):
        with suppress(DBAPIError), db.begin_nested():
            pay(db, job.message.order_id)

    pipeline = payments("shared", pay_again)
    pipeline.enqueue_many(orders(10))
    await run_until_idle(pipeline)
    assert paid(database) == list(range(10))


async def test_a_constraint_that_fails_at_commit_is_charged_to_its_own_job(postgres):
    create_paid(postgres, "unique deferrable initially deferred")
    pipeline = payments("shared", concurrency=1)
    pipeline.enqueue_many([*orders(20), Order(17)])
    await run_until_idle(pipeline)
    assert paid(postgres) == list(range(20))
    assert [letter.body for letter in pipeline.source.dead_letters()] == [b'{"order_id":17}']


async def test_a_shared_transaction_stops_admitting_jobs_when_its_time_is_up(database, monkeypatch):
    monkeypatch.setattr("barrow.engine.groups.GROUP_SECONDS", 0)
    create_paid(database)
    groups = []
    pipeline = payments("shared", after_commit=lambda jobs: groups.append(len(jobs)))
    pipeline.enqueue_many(orders(10))
    await run_until_idle(pipeline)
    assert (paid(database), groups) == (list(range(10)), [1] * 10)


@pytest.mark.parametrize("kind", ["shared", "batched"])
async def test_a_stuck_thread_loses_its_locks_and_never_commits_and_its_neighbours_finish(database, kind):
    create_paid(database)
    release, returned = threading.Event(), threading.Event()

    def hang(job, db):
        if job.message.order_id == 2:
            release.wait()
            try:
                pay(db, 99)
            finally:
                returned.set()

    pipeline = payments(kind, hang, timeout=1, concurrency=4)
    pipeline.enqueue_many(orders(5))
    async with serving(pipeline):
        await eventually_async(lambda: is_idle(pipeline))
        release.set()
        await eventually_async(returned.is_set)
    assert paid(database) == [0, 1, 3, 4]
    assert [letter.error for letter in pipeline.source.dead_letters()] == [
        "TimedOut: still running after 1 s"
    ]


async def test_a_query_that_outlasts_the_timeout_is_ended_on_the_server(postgres):
    create_paid(postgres)
    pipeline = payments("alone", lambda job, db: db.execute(text("select pg_sleep(600)")), timeout=0.5)
    pipeline.enqueue_many(orders(3))
    await run_until_idle(pipeline)
    with postgres.connect() as db:
        assert db.scalar(text("select count(*) from pg_stat_activity where wait_event = 'PgSleep'")) == 0
    assert pipeline.source.counts().dead == 3


async def test_the_victim_of_a_deadlock_runs_again_for_free(postgres):
    create_paid(postgres)
    both_hold_one, runs = threading.Barrier(2), []

    def lock_both(job, db):
        runs.append(job.id)
        first_run = runs.count(job.id) == 1
        db.execute(text("select pg_advisory_xact_lock(:n)"), {"n": job.message.order_id})
        if first_run:
            both_hold_one.wait(20)
        db.execute(text("select pg_advisory_xact_lock(:n)"), {"n": 1 - job.message.order_id})

    pipeline = payments("alone", lock_both)
    pipeline.enqueue_many(orders(2))
    await run_until_idle(pipeline)
    assert (paid(postgres), len(runs)) == ([0, 1], 3)


async def test_a_job_that_always_loses_its_connection_spends_an_attempt_after_one_free_run(postgres):
    create_paid(postgres)
    runs = []

    def disconnect(job, db):
        runs.append(job.attempt)
        db.execute(text("select pg_terminate_backend(pg_backend_pid())"))

    pipeline = payments("alone", disconnect)
    pipeline.enqueue(Order(1))
    await run_until_idle(pipeline)
    assert (runs, pipeline.source.counts().dead) == ([1, 1], 1)


@pytest.fixture
def network(postgres, monkeypatch):
    with Proxy(postgres.url.port) as proxy:
        monkeypatch.setenv("BARROW_DATABASE_URL", str(postgres.url.set(port=proxy.port)))
        yield proxy


@each_kind
async def test_a_database_outage_is_waited_out_and_spends_no_attempt(postgres, network, kind):
    create_paid(postgres)
    outage = threading.Event()

    def pull_the_plug(job, db):
        if job.message.order_id == 10 and not outage.is_set():
            network.refuse()
            outage.set()

    pipeline = payments(kind, pull_the_plug)
    pipeline.enqueue_many(orders(50))
    async with serving(pipeline):
        await eventually_async(lambda: outage.is_set() and pipeline.source.counts().running == 0)
        assert pipeline.source.counts().waiting > 0
        network.restore()
        await eventually_async(lambda: is_idle(pipeline))
    assert (paid(postgres), pipeline.source.counts().dead) == (list(range(50)), 0)


async def test_the_hook_for_a_dead_job_commits_before_the_dead_letter_is_stored(database):
    create_paid(database)
    seen = []

    def on_dead(job, error, db):
        seen.append((error, pipeline.source.counts().dead))
        pay(db, -job.message.order_id)

    pipeline = payments("shared", lambda job, db: raises(db), on_dead=on_dead)
    pipeline.enqueue(Order(7))
    await run_until_idle(pipeline)
    assert (seen, paid(database), pipeline.source.counts().dead) == ([("RuntimeError: at fault", 0)], [-7], 1)


async def test_a_failure_after_the_commit_is_retried_without_writing_again(database):
    create_paid(database)
    calls = []

    def after_commit(jobs):
        calls.append(jobs[0].attempt)
        assert jobs[0].attempt > 1

    pipeline = payments("alone", after_commit=after_commit, retry=barrow.Backoff(0))
    pipeline.enqueue(Order(1))
    await run_until_idle(pipeline)
    assert (paid(database), calls) == ([1], [1, 2])


def test_the_inbox_drops_only_rows_that_have_expired(database):
    source = Memory()
    with barrow.transaction() as db:
        inbox.record(db, source, ["old", "new"])
        db.execute(text("update barrow_inbox set expires_at = expires_at - 7 * 86400 - 5 where id = 'old'"))
        db.execute(text("update barrow_inbox set expires_at = expires_at - 7 * 86400 + 90 where id = 'new'"))
    assert inbox.prune() == 1
    with barrow.transaction() as db:
        assert inbox.record(db, source, ["old", "new"]) == {"old"}


async def test_a_pipeline_does_not_start_without_its_database_or_its_tables(sqlite, monkeypatch):
    with sqlite.begin() as db:
        db.exec_driver_sql("drop table barrow_inbox")
    with pytest.raises(barrow.ConfigError, match="lacks table barrow_inbox; run `barrow migrate`"):
        await barrow.serve(payments("shared"))
    monkeypatch.delenv("BARROW_DATABASE_URL")
    with pytest.raises(barrow.ConfigError, match="set BARROW_DATABASE_URL"):
        await barrow.serve(payments("shared"))


def test_a_cut_that_comes_as_sqlite_commits_does_not_make_it_an_empty_commit(sqlite, monkeypatch):
    create_paid(sqlite)
    commit, owner = SQLite._commit, Owner()

    def cut_and_commit(self, db):
        owner.interrupted = True
        self.cut([owner])
        commit(self, db)

    def job():
        current_owner.set(owner)
        with barrow.transaction() as db:
            pay(db, 1)

    monkeypatch.setattr(SQLite, "_commit", cut_and_commit)
    Context().run(job)
    assert paid(sqlite) == [1]


async def test_a_hook_for_dead_jobs_that_hangs_is_given_up(database, monkeypatch):
    monkeypatch.setattr("barrow.engine.review._LOCK_SECONDS", 0.1)
    release = threading.Event()
    hopeless = barrow.pipeline(Memory(), retry=NO_RETRY, timeout=1, on_dead=lambda *_: release.wait())(raises)
    hopeless.enqueue({})
    await run_until_idle(hopeless)
    release.set()
    assert "on_dead failed: TimedOut" in hopeless.source.dead_letters()[0].error


async def test_barrows_own_short_lock_timeout_is_never_charged_to_a_job(postgres, monkeypatch):
    monkeypatch.setattr("barrow.engine.groups.GROUP_SECONDS", 0)
    create_paid(postgres, "unique deferrable initially deferred")
    pipeline = payments("shared", concurrency=1)
    pipeline.enqueue_many(orders(4))
    with (
        postgres.connect() as rival,
        postgres.connect().execution_options(isolation_level="AUTOCOMMIT") as db,
    ):
        pay(rival, 0)  # makes the commit of job 0 wait
        waited = text(
            "select count(*) from pg_stat_activity where datname = current_database()"
            " and wait_event_type = 'Lock' and query_start < now() - interval '0.2 s'"
        )
        async with serving(pipeline):
            await eventually_async(lambda: db.scalar(waited) or is_idle(pipeline))
            rival.rollback()
            await eventually_async(lambda: is_idle(pipeline))
    assert paid(postgres) == [0, 1, 2, 3]

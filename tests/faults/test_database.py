"""The database fails. Each message is written once, and none goes dead or spends an attempt because of it."""

import threading
import time

import pytest
from sqlalchemy import text

import barrow
from barrow.database import database
from barrow.database.postgresql.silence import QUIET_SECONDS
from tests.faults import breakages
from tests.faults.site import SHORT_LEASE, SOURCES, Site, numbered, once
from tests.support.proxy import Proxy
from tests.support.serving import run_until_idle
from tests.support.waiting import eventually


@pytest.fixture
def network(postgres):
    with Proxy(postgres.url.port) as proxy:
        proxy.settings = {"BARROW_DATABASE_URL": postgres.url.set(port=proxy.port)}
        yield proxy


def test_all_is_whole_after_the_database_crashes_drops_idle_connections_and_turns_read_only(
    redis, queue, own_postgres, spawn, tmp_path
):
    site = Site(SOURCES, own_postgres.engine, spawn, tmp_path)
    site.send(*numbered([0, 1], hold=True), {"n": 2})
    worker = site.worker()
    site.until_started(2)
    with breakages.killed(own_postgres):
        site.release()
        worker.wait_for_log("store is down")
        time.sleep(2.5 * SHORT_LEASE)  # longer than a lease, and than SQS's visibility timeout
    site.until_idle()
    worker.wait_for_log("store is back")
    assert len(worker.logs("store is")) == 2

    with breakages.sessions_ended(own_postgres):
        site.send({"n": 3})
    site.until_idle()

    with breakages.killed_9(own_postgres):
        site.send({"n": 5})
    with breakages.at_the_connection_limit(own_postgres):
        site.send(*numbered(range(6, 20)))
        site.until_started(20)
    site.until_idle()

    with breakages.read_only(own_postgres):
        site.send({"n": 4})
        worker.wait_for_log("store is down", error="the database is unavailable: the server is read-only")
    site.until_idle()
    assert (site.paid(), site.counts()) == (site.each(once(range(20))), site.each((0, 0, 0, 0)))


@pytest.mark.parametrize("new_connections", ["work", "are silent too"])
def test_a_connection_that_goes_silent_in_a_transaction_is_given_up(site, network, new_connections):
    site.send({"n": 1, "hold": True})
    worker = site.worker(**network.settings)
    site.until_started(1)
    with breakages.silent(network):
        site.release()
        if new_connections != "work":
            worker.wait_for_log("store is down", timeout=20)
    site.until_idle(timeout=30)
    assert site.paid() == site.each(once([1]))


def test_a_slow_statement_is_not_taken_for_a_silent_connection(postgres):
    with barrow.transaction() as db:
        assert db.scalar(text("select 1 from pg_sleep(:seconds)"), {"seconds": QUIET_SECONDS + 1}) == 1


def test_a_job_is_written_once_when_the_reply_to_its_commit_is_lost(site, network):
    site.until_serving(site.worker(**network.settings))
    for lost, (name, source) in enumerate(site.sources.items(), 1):
        network.drop_reply_to(b"commit", after=b"into paid")
        source.send([b'{"n": 1}'])
        site.until_idle()
        assert (network.dropped_replies, site.paid()[name]) == (lost, once([1]))
    assert site.runs() == site.each(once([1]))


def test_only_the_job_at_fault_spends_an_attempt(site):
    site.query("alter table paid add unique (source, n) deferrable initially deferred")
    misdeeds = ["select 1 / 0", "commit", "insert into paid select * from paid"]
    site.send(*numbered(range(20)))
    site.send(*({"n": 20 + n, "swallow": misdeed} for n, misdeed in enumerate(misdeeds)))
    site.send(*numbered(range(23, 30)))
    site.worker(FAULTS_CONCURRENCY=8)
    site.until_idle()
    assert site.paid() == site.each([*once(range(20)), (20, 2), (21, 2), (22, 2), *once(range(23, 30))])


async def test_hundreds_of_jobs_that_time_out_mid_query_leak_no_connection_or_thread(redis, postgres):
    threads = set()

    @barrow.transactional(barrow.RedisList("jobs"), concurrency=20, timeout=0.2, retry=barrow.Backoff())
    def slow(job, db):
        threads.add(threading.current_thread())
        db.execute(text("select pg_sleep(600)"))

    def busy_sessions():
        with postgres.connect() as db:
            others = "datname = current_database() and pid <> pg_backend_pid()"
            return db.scalar(
                text(f"select count(*) from pg_stat_activity where {others} and state <> 'idle'")
            )

    slow.enqueue_many([{}] * 200)
    await run_until_idle(slow, timeout=120)
    assert slow.source.counts().dead == 200
    eventually(lambda: database().pool.in_use == busy_sessions() == 0)
    assert len(threads) < 100  # each came back, and was used again

"""The engine's guard, marks and timeouts, where a session is another client's after each transaction."""

import signal
from contextlib import ExitStack

import psycopg
import pytest

import barrow
from tests.support.bouncer import PgBouncer
from tests.support.waiting import eventually

POOL_SIZE = 3
SHOP = """
import os, time
import barrow
from sqlalchemy import text

@barrow.transactional(barrow.RedisList("orders"), retry=barrow.Backoff(), timeout=float(os.environ["LIMIT"]))
def orders(job: barrow.Job[dict], db) -> None:
    db.execute(text("insert into paid values (:n)"), job.message)
    if sql := job.message.get("sql"):
        db.execute(text(sql))
    while os.environ.get("HOLD"):
        print("holding")
        time.sleep(1)
"""


@pytest.fixture
def bouncer(postgres, postgres_server, redis, tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SHOP)
    with postgres.begin() as db:
        db.exec_driver_sql("create table paid (n int)")
    with PgBouncer(postgres_server, POOL_SIZE) as server:
        monkeypatch.setenv("BARROW_DATABASE_URL", server.url(postgres.url.database))
        yield server


def column(postgres, query):
    with postgres.connect() as db:
        return db.exec_driver_sql(query).scalars().all()


def test_bad_jobs_harm_only_themselves_and_leave_nothing_on_the_pool(bouncer, postgres, redis, spawn):
    bad = ["commit", "select pg_sleep(600)", "select 1 / 0"]
    redis.lpush("orders", *(f'{{"n": -1, "sql": "{sql}"}}' for sql in bad))
    redis.lpush("orders", *(f'{{"n": {n}}}' for n in range(200)))
    worker = spawn("barrow", "run", "shop:orders", LIMIT=3)

    eventually(lambda: barrow.RedisList("orders").counts() == barrow.Counts(0, 0, 0, len(bad), False))
    assert column(postgres, "select n from paid order by n") == list(range(200))
    sleeping = "select pid from pg_stat_activity where wait_event = 'PgSleep'"
    eventually(lambda: not column(postgres, sleeping))
    assert worker.stop() == 0

    leftovers = (
        "select current_setting('application_name'), current_setting('idle_in_transaction_session_timeout'),"
        " (select count(*) from pg_cursors), (select count(*) from pg_prepared_statements)"
    )
    with ExitStack() as open_transactions:
        for _ in range(POOL_SIZE):
            stranger = open_transactions.enter_context(psycopg.connect(bouncer.url(postgres.url.database)))
            assert stranger.execute(leftovers).fetchone() == ("", "0", 0, 0)


def test_a_frozen_workers_transaction_is_ended_by_its_mark(bouncer, postgres, redis, spawn):
    redis.lpush("orders", '{"n": 1}')
    frozen = spawn("barrow", "run", "shop:orders", LIMIT=300, HOLD=1, BARROW_LEASE_SECONDS=2)
    frozen.wait_for_output("holding")
    frozen.signal(signal.SIGSTOP)

    spawn("barrow", "run", "shop:orders", LIMIT=300, BARROW_LEASE_SECONDS=2)
    eventually(lambda: column(postgres, "select n from paid") == [1])

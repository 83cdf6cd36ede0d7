"""Two deployments with one database and one queue name must not mix their messages."""

import anyio
import pytest
import sqlalchemy as sa

import barrow
from barrow.engine import bindings, outbox
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.serving import run_until_idle, serving
from tests.support.sidecar import ADMIN_TOKEN
from tests.support.sqs import SqsServer
from tests.support.waiting import eventually_async

SHOP = "import barrow\nemails = barrow.transactional(barrow.RedisList('emails'))(lambda job, db: None)"


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setenv("BARROW_LEASE_SECONDS", "1")


def emails(source=None):
    """Each call stands for another process."""
    return barrow.transactional(source or barrow.RedisList("emails"))(lambda job, db: None)


def unsent(database):
    with database.connect() as db:
        return db.scalars(sa.select(outbox.table.c.body)).all()


@pytest.mark.parametrize("source", [lambda: barrow.RedisList("emails"), lambda: barrow.Asynq("mail", "send")])
async def test_another_redis_can_neither_work_nor_relay_nor_write(
    database, redis, redis_server, monkeypatch, source
):
    emails(source()).check()
    with database.begin() as db:
        emails(source()).enqueue(1, db=db)
    monkeypatch.setenv("BARROW_REDIS_URL", f"redis://127.0.0.1:{redis_server.port}/1")
    second = emails(source())

    for start in (barrow.serve, barrow.relay_outbox):
        with pytest.raises(barrow.ConfigError, match=r"/1, but .*/0, .*barrow bind"), anyio.fail_after(15):
            await start(second)
    with pytest.raises(barrow.ConfigError, match="barrow bind"), barrow.transaction() as db:
        second.enqueue(2, db=db)
    assert (unsent(database), second.source.counts().waiting) == ([b"1"], 0)


def test_a_commit_sends_nothing_to_a_redis_that_lost_the_queue_meanwhile(
    postgres, redis, redis_server, monkeypatch
):
    old = emails()
    with barrow.transaction() as db:
        old.enqueue(1, db=db)
        with monkeypatch.context() as other:
            other.setenv("BARROW_REDIS_URL", f"redis://127.0.0.1:{redis_server.port}/1")
            emails().check()
    assert (unsent(postgres), old.source.counts().waiting) == ([b"1"], 0)


def test_another_sqs_queue_of_the_same_name_is_refused(database, sqs, monkeypatch):
    name = sqs("orders").name
    emails(barrow.Sqs(name)).check()
    with SqsServer() as other:
        other.client.create_queue(QueueName=name)
        monkeypatch.setenv("AWS_ENDPOINT_URL_SQS", other.url)
        for use in (emails(barrow.Sqs(name)).check, lambda: barrow.Sqs(name).set_paused(True)):
            with pytest.raises(barrow.ConfigError, match="barrow bind"):
                use()


def test_one_redis_may_have_two_addresses_and_be_full(database, own_redis, monkeypatch):
    own_redis.client().config_set("maxmemory", 1)
    first = bindings.confirm(emails().source)
    with Proxy(own_redis.port) as proxy:
        monkeypatch.setenv("BARROW_REDIS_URL", f"redis://127.0.0.1:{proxy.port}")
        assert bindings.confirm(emails().source).token == first.token


async def test_a_redis_that_lost_its_data_needs_no_admin(database, redis):
    running = emails()
    running.check()
    async with serving(running):
        redis.flushall()
        with database.begin() as db:
            running.enqueue(1, db=db)
        await eventually_async(lambda: not unsent(database))
        await eventually_async(lambda: redis.exists("barrow:identity"))
    redis.flushall()
    restarted = emails()
    restarted.enqueue(2)
    await run_until_idle(restarted)
    assert restarted.source.counts() == barrow.Counts(0, 0, 0, 0, False)


def test_another_redis_whose_url_is_spelt_the_same_is_refused(database, spawn, tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(SHOP)
    monkeypatch.setenv("BARROW_LEASE_SECONDS", "3")
    with RedisServer("--unixsocket", "s") as ours, RedisServer("--unixsocket", "s") as theirs:
        monkeypatch.setenv("BARROW_REDIS_URL", "unix:///proc/self/cwd/s")
        run = "import os, sys, shop, barrow.process as p; os.chdir(sys.argv[1]); p.run([shop.emails])"
        first = spawn("python", "-c", run, ours.directory)
        first.wait_for_output("pipeline started")
        second = spawn("python", "-c", run, theirs.directory)
        assert (second.wait(), "another one at the same address" in second.output) == (1, True)
        assert "pipeline started" not in second.output
        assert first.stop() == 0


def test_bind_moves_a_queue_and_stops_the_old_worker(
    postgres, redis, redis_server, spawn, tmp_path, monkeypatch
):
    (tmp_path / "shop.py").write_text(SHOP)
    monkeypatch.setenv("BARROW_PIPELINES", "shop:emails")
    old = spawn("barrow", "run")
    old.wait_for_log("pipeline started")
    monkeypatch.setenv("BARROW_REDIS_URL", f"redis://127.0.0.1:{redis_server.port}/1")
    sidecar = spawn("barrow-admin", BARROW_ADMIN_TOKEN=ADMIN_TOKEN, BARROW_ADMIN_BIND="127.0.0.1:0")
    assert (sidecar.wait(), "barrow bind" in sidecar.output, "Traceback" in sidecar.output) == (
        1,
        True,
        False,
    )

    assert spawn("barrow", "bind").wait() == 0
    assert (emails().check(), old.wait(), "Traceback" in old.output) == ([], 1, False)

"""Redis, SQS or the network fails. No job is lost, none spends an attempt, and work resumes by itself."""

import os
import time
from contextlib import contextmanager

import pytest

from tests.faults import breakages
from tests.faults.site import SHORT_LEASE, numbered, once
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture
def on_redis(site_of, own_redis):
    return site_of("list", "asynq")


@pytest.fixture
def network(lone_site, redis_server, sqs_server):
    """A proxy in front of the source's store, with the `settings` that lead a worker through it."""
    on_sqs = "sqs" in lone_site.sources
    with Proxy((sqs_server if on_sqs else redis_server).port) as proxy:
        variable, scheme = ("AWS_ENDPOINT_URL_SQS", "http") if on_sqs else ("BARROW_REDIS_URL", "redis")
        proxy.settings = {variable: f"{scheme}://127.0.0.1:{proxy.port}"}
        yield proxy


def test_live_workers_keep_their_jobs_while_redis_is_away_for_longer_than_a_lease(on_redis, own_redis):
    site = on_redis
    site.send(*numbered([1, 2], hold=True), {"n": 3})
    workers = [site.worker(FAULTS_CONCURRENCY=1) for _ in range(2)]
    site.until_started(2)
    with breakages.killed(own_redis):
        for worker in workers:
            worker.wait_for_log("store is down")
        time.sleep(1.5 * SHORT_LEASE)
    time.sleep(1.5 * SHORT_LEASE)  # each may now judge the other
    site.release()
    site.until_idle()
    assert site.paid() == site.runs() == site.each(once([1, 2, 3]))
    for worker in workers:
        assert [line["event"][:13] for line in worker.logs("store is")] == ["store is down", "store is back"]


@contextmanager
def loading(server):
    with server.client() as redis:
        redis.mset({f"filler:{n}": os.urandom(2048) for n in range(100)})
        redis.bgrewriteaof()
        eventually(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
    server.arguments += ["--key-load-delay", "20000", "--loading-process-events-interval-bytes", "1024"]
    server.restart()
    yield


REFUSALS = {
    "OOM": breakages.out_of_memory,
    "READONLY": breakages.demoted,
    "MISCONF": breakages.unable_to_save,
    "LOADING": loading,
    "NOSCRIPT": breakages.scripts_flushed,
}


@pytest.mark.parametrize("answer", REFUSALS)
def test_all_is_whole_after_redis_has_answered(on_redis, own_redis, answer):
    site, redis = on_redis, own_redis.client()
    site.send(
        *numbered([0, 1], hold=True), {"n": 2, "fail": 1}, {"n": 3, "reject": True}, {"n": 4, "then": 5}
    )
    site.worker()
    site.until_started(2)
    redis.config_resetstat()
    with REFUSALS[answer](own_redis):
        site.release()
        eventually(lambda: all(len(rows) >= 2 for rows in site.paid().values()))
        eventually(lambda: f"errorstat_{answer}" in redis.info("errorstats"))
    site.send({"n": 6})
    eventually(lambda: all(len(rows) >= 6 for rows in site.paid().values()))
    site.until_idle()
    assert site.paid() == site.each([*once([0, 1]), (2, 2), *once([4, 5, 6])])
    assert site.counts() == site.each((0, 0, 0, 1))


def test_a_connection_that_goes_silent_is_noticed_and_consuming_resumes(lone_site, network):
    site = lone_site
    site.send({"n": 1, "hold": True})
    worker = site.worker(**network.settings)
    site.until_started(1)
    with breakages.silent(network):
        site.release()
        site.send({"n": 2})
        worker.wait_for_log("store is down", timeout=10)
    site.until_idle()
    assert site.paid() == site.each(once([1, 2]))


def test_all_is_whole_when_the_replies_to_a_claim_and_a_settle_are_lost(lone_site, network):
    site = lone_site
    site.send({"n": 1, "hold": True}, {"n": 2, "hold": True, "fail": 1}, {"n": 3, "reject": True})
    network.drop_reply_with(b'\\"hold\\"' if "sqs" in site.sources else b'"hold"')
    site.worker(**network.settings, FAULTS_CONCURRENCY=3)
    site.until_started(4)
    assert network.dropped_replies == 1

    network.drop_reply_to(b"DeleteMessage" if "sqs" in site.sources else site.script("settle").sha.encode())
    site.release()
    site.until_idle()
    assert (network.dropped_replies, site.paid()) == (2, site.each([(1, 1), (2, 2)]))
    assert site.counts() == site.each((0, 0, 0, 1))

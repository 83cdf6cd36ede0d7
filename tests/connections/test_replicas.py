"""A primary with a replica and no Sentinel, as a hosted service has them."""

import signal

import pytest

import barrow
from barrow.engine.outages import retry_while_unavailable
from barrow.sources.redis import replicas
from tests.support.sentinel import PASSWORD, primary_and_replica

orders = barrow.RedisList("orders")


@pytest.fixture
def pair(monkeypatch):
    with primary_and_replica() as (primary, replica):
        monkeypatch.setenv("BARROW_REDIS_URL", f"redis://:{PASSWORD}@127.0.0.1:{primary.port}/0")
        yield primary, replica


async def test_a_claim_that_the_promoted_replica_lacks_does_not_run(pair):
    _, replica = pair
    orders.send([b"a", b"b"])
    worker = orders.consumer()
    await worker.receive(1)
    heir = replica.client(password=PASSWORD)
    assert heir.lrange("orders", 0, -1) == [b"b"]

    heir.replicaof("no", "one")
    for _ in range(2):
        with pytest.raises(barrow.Unavailable, match="0 of the primary's 1 replicas"):
            await worker.receive(1)


async def test_a_replica_that_hangs_is_given_up(pair, monkeypatch):
    _, replica = pair
    monkeypatch.setattr(replicas, "_DOUBT_SECONDS", 0)
    orders.send([b"a"])
    worker = orders.consumer()
    replica.process.send_signal(signal.SIGSTOP)
    try:
        (claim,) = await retry_while_unavailable(lambda: worker.receive(1), pause=0.05)
    finally:
        replica.kill()
    assert (claim.body, claim.attempt, claim.crashes) == (b"a", 1, 0)


async def test_a_user_who_may_not_wait_still_works(pair):
    primary, _ = pair
    primary.client(password=PASSWORD).execute_command("ACL", "SETUSER", "default", "-wait")
    orders.send([b"a"])
    assert [claim.body for claim in await orders.consumer().receive(1)] == [b"a"]

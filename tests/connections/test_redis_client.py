"""What an error inside `barrow.redis_client()` costs its job."""

from contextlib import suppress
from pathlib import Path

import pytest
from redis import RedisError

import barrow
from barrow.engine.outcomes import is_outage
from tests.support.serving import run_until_idle

MISTAKES = {
    "not an integer": lambda client: client.incrby("text", 1),
    "WRONGTYPE": lambda client: client.lpush("text", 1),
    "of pipeline": lambda client: client.pipeline().incrby("text", "OOM MISCONF ").execute(),
    "user_script": lambda client: client.eval("return nil + 1", 0),
    "DataError": lambda client: client.set("key", None),
    "IsADirectoryError": lambda client: Path().read_text(),
    "Timeout": lambda client: client.blpop("empty", 0),
}
WRITES = [
    lambda client: client.incrby("count", 1),
    lambda client: client.pipeline().incrby("count", 1).execute(),
    lambda client: client.pipeline(transaction=False).incrby("count", 1).execute(),
    lambda client: client.eval("return redis.call('INCR', KEYS[1])", 1, "count"),
]


@pytest.mark.parametrize("cause", MISTAKES)
async def test_an_error_while_redis_answers_spends_attempts(redis, redis_server, monkeypatch, cause):
    monkeypatch.setenv("BARROW_REDIS_URL", f"{redis_server.url}?socket_timeout=0.6")
    redis.set("text", "words")

    @barrow.pipeline(barrow.RedisList("counts"), retry=barrow.Backoff(0))
    def counts(job):
        with barrow.redis_client() as client:
            MISTAKES[cause](client)

    counts.enqueue(1)
    await run_until_idle(counts, timeout=15)
    (letter,) = counts.source.dead_letters()
    assert (letter.attempt, cause in letter.error) == (2, True)


@pytest.mark.parametrize(
    "command",
    [
        "SHUTDOWN",
        "CONFIG SET maxmemory 1",
        "REPLICAOF 127.0.0.1 {closed}",
        "CONFIG SET min-replicas-to-write 1",
        "CLIENT PAUSE 60000 WRITE",
        "EVAL while(1)do--[[]]end 0",
    ],
)
def test_a_redis_that_serves_nobody_is_an_outage(own_redis, monkeypatch, closed_port, command):
    monkeypatch.setenv("BARROW_REDIS_URL", f"{own_redis.url}?socket_timeout=0.2")
    with own_redis.client() as admin:
        admin.config_set("lua-time-limit", 10)
        connection = admin.connection_pool.get_connection()
        connection.send_command(*command.format(closed=closed_port).split())
        with suppress(RedisError):
            connection.can_read(timeout=0.5)  # a shutdown or an endless script gives no reply
        for write in WRITES:
            with pytest.raises(barrow.Unavailable) as raised, barrow.redis_client() as client:
                write(client)
            assert is_outage(raised.value)

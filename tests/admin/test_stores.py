"""Outages, against a real sidecar."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.proxy import Proxy
from tests.support.reports import Records
from tests.support.sidecar import ASSESSMENT, QUEUES, RECORDS, data, refusal, submission
from tests.support.waiting import eventually

LENGTH = f"{QUEUES}/reports/length"
LIST = f"{RECORDS}/getList"
# Served a few at a time, each waiting out its own timeout, these would outlast the client's patience.
PILE = 90


@pytest.fixture
def crowd():
    with ThreadPoolExecutor(PILE) as threads:
        yield threads


def test_answers_submitted_while_redis_is_down_are_queued_when_it_is_back(start, database, own_redis):
    Records(database).add(1, status=1, answers={})
    own_redis.stop()
    sidecar, client = start()

    data(client.post(f"{ASSESSMENT}/submitAnswers", json=submission(1)))
    assert sidecar.wait_for_log("outbox", level="error")
    refusal(client.get(LENGTH), 50300)
    data(client.get("/readyz"))

    own_redis.start()
    with own_redis.client() as redis:
        [message] = eventually(lambda: redis.lrange("report:queue", 0, -1))
    assert json.loads(message)["RecordId"] == 1
    sidecar.wait_for_log("store is back")
    assert data(client.get(LENGTH)) == {"length": 1}
    assert len(sidecar.logs("store is down")) == 1


def test_a_frozen_redis_fails_its_own_routes_and_no_others(start, postgres, own_redis, crowd):
    Records(postgres).add(*range(PILE), status=1, answers={})
    sidecar, client = start()
    own_redis.process.send_signal(signal.SIGSTOP)

    pile = [crowd.submit(client.get, LENGTH) for _ in range(PILE)]
    assert data(client.get(LIST))["total"] == PILE
    for request in pile:
        assert "Redis" in refusal(request.result(), 50300)
    for answer in crowd.map(
        lambda i: client.post(f"{ASSESSMENT}/submitAnswers", json=submission(i)), range(PILE)
    ):
        data(answer)

    own_redis.process.send_signal(signal.SIGCONT)
    sidecar.wait_for_log("store is back")
    eventually(lambda: data(client.get(LENGTH)) == {"length": PILE})


def test_a_silent_database_fails_its_own_routes_and_no_others(start, postgres, postgres_server, redis, crowd):
    with Proxy(postgres_server.port) as proxy:
        sidecar, client = start(BARROW_DATABASE_URL=postgres.url.set(port=proxy.port))
        data(client.get(LIST))
        proxy.go_silent()

        pile = [crowd.submit(client.get, LIST) for _ in range(PILE)]
        assert data(client.get(LENGTH)) == {"length": 0}
        data(client.get("/readyz"))
        for request in pile:
            assert "the database" in refusal(request.result(), 50300)

        proxy.restore()
        eventually(lambda: client.get(LIST).status_code == 200)
        assert sidecar.stop() == 0


def test_the_sidecar_starts_with_both_stores_down(start, closed_port):
    sidecar, client = start(BARROW_DATABASE_URL=f"postgres://me:hunter2@127.0.0.1:{closed_port}/shop")
    assert "hunter2" not in refusal(client.get(LIST), 50300)
    assert sidecar.stop() == 0
    assert "hunter2" not in sidecar.output

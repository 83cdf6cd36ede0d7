import pytest

from barrow.pipelines import commission
from tests.support.serving import run_until_idle
from tests.support.sidecar import PRODUCER, data, refusal

RECHARGE, STATS = "/api/commission/recharge", "/api/commission/stats"
SALE = {"allocationId": 2**63 - 1, "salesCount": 1, "salesAmount": 2**53 + 1}


@pytest.fixture
def client(connect, sqlite, monkeypatch):
    monkeypatch.setenv("BARROW_PIPELINES", "commission")
    return lambda: connect(headers=PRODUCER)


async def test_a_recharge_shows_in_the_stats_once_however_often_it_is_posted(client, redis):
    producer = client()
    event = data(await producer.post(RECHARGE, json=SALE))["eventId"]
    for _ in range(2):
        assert data(await producer.post(RECHARGE, json=SALE | {"EventID": event})) == {"eventId": event}
        await run_until_idle(commission.build())

    stats = data(await producer.get(STATS, params={"allocationid": SALE["allocationId"]}))
    assert stats == {
        "allocationId": 2**63 - 1,
        "period": commission.stats(1).period,
        "totalCount": 1,
        "totalAmount": 2**53 + 1,
        "status": "active",
    }


async def test_both_routes_work_with_redis_down(client, sqlite):
    producer = client()

    assert data(await producer.post(RECHARGE, json=SALE | {"eventId": 7})) == {"eventId": "7"}
    stats = data(await producer.get(STATS, params={"allocationId": 1, "period": "2026-01"}))
    assert (stats["period"], stats["totalAmount"]) == ("2026-01", 0)
    with sqlite.connect() as db:
        assert db.exec_driver_sql("select count(*) from barrow_outbox").scalar() == 1


async def test_a_bad_request_is_refused_with_its_cause(client, redis):
    producer = client()

    for field, value in {"salesAmount": 0.5, "salesCount": -1, "allocationId": None}.items():
        assert field in refusal(await producer.post(RECHARGE, json=SALE | {field: value}), 40000)
    assert "event_id" in refusal(await producer.post(RECHARGE, json=SALE | {"eventId": "x" * 256}), 40000)
    assert "2026-01" in refusal(await producer.get(STATS, params={"allocationId": 1, "period": "*"}), 40000)
    assert "allocationId" in refusal(await producer.get(STATS), 40000)
    assert commission.build().source.counts().waiting == 0

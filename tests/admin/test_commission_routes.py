import pytest

from barrow.pipelines import commission
from barrow.pipelines.commission import listing
from barrow_domain.commission.tables import ledger, tables
from tests.support.commission import hold, total
from tests.support.reports import NOW
from tests.support.serving import run_until_idle
from tests.support.sidecar import PRODUCER, data, refusal

RECHARGE, STATS = "/api/commission/recharge", "/api/commission/stats"
HELD = "/api/admin/commission/held"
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


async def test_an_admin_lists_releases_and_drops_held_recharges(client, connect, sqlite, redis):
    admin = connect()
    hold(sqlite, "c", "a", "b", cause="why")
    page = data(await admin.get(HELD, params={"page": 2, "pageSize": 2}))
    sale = {"allocationId": 7, "salesCount": 1, "salesAmount": 100, "occurredAt": "2096-01-15T00:00:00Z"}
    assert page == {"items": [{"eventId": "c", **sale, "cause": "why"}], "total": 3, "page": 2, "pageSize": 2}

    assert data(await admin.post(f"{HELD}/release", json={"eventIds": ["a", "unknown"]})) == {"count": 1}
    assert data(await admin.post(f"{HELD}/drop", json={"eventIds": ["a", "b"]})) == {"count": 1}
    await run_until_idle(commission.build())
    assert total(7, "2096-01") == (1, 100)
    assert [each["eventId"] for each in data(await admin.get(HELD))["items"]] == ["c"]


@pytest.mark.parametrize("verb", ["release", "drop"])
async def test_only_an_admin_who_names_them_decides_on_held_recharges(verb, client, connect, sqlite):
    admin = connect()
    hold(sqlite, "a")
    assert (await client().post(f"{HELD}/{verb}", json={"eventIds": ["a"]})).status_code == 403
    for body in ({}, {"eventIds": []}, {"eventIds": ["a\0"]}):
        assert "eventIds" in refusal(await admin.post(f"{HELD}/{verb}", json=body), 40000)
    assert data(await admin.get(HELD))["total"] == 1


def test_the_totals_list_each_allocation_once_whether_counted_synced_or_both(database):
    for allocation_id, period in [(4, "2026-01"), (2, "2026-01"), (5, "2026-01"), (9, "2026-02")]:
        with database.begin() as db:
            db.execute(ledger.insert().values((allocation_id, period, 0, 0, 1, 1)))
    times = {"period_start": NOW, "period_end": NOW}
    row = {
        "period": "2026-01",
        "total_count": 1,
        "total_amount": 1,
        "status": "active",
        "version": 1,
        **times,
    }
    with database.begin() as db:
        db.execute(tables().stats.insert(), [row | {"allocation_id": each} for each in (1, 2, 3, 9)])
    pages = [listing.totals("2026-01", page, 2) for page in (1, 2, 3, 4)]
    assert [[item.allocation_id for item in page.items] for page in pages] == [[1, 2], [3, 4], [5, 9], []]
    assert {page.total for page in pages} == {6}

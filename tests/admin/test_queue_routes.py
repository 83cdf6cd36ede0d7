import pytest
import structlog.testing

from tests.support.sidecar import QUEUES, data, refusal

pytestmark = pytest.mark.usefixtures("sqlite")


async def test_counts_and_length_follow_the_list(connect, redis):
    redis.lpush("report:queue", '{"RecordId":1}', '{"RecordId":2}')
    redis.lpush("report:queue:dead", '{"RecordId":3}')
    admin = connect()
    assert data(await admin.get(f"{QUEUES}/reports/length")) == {"length": 2}
    assert data(await admin.get(QUEUES)) == [
        {"name": "reports", "waiting": 2, "running": 0, "delayed": 0, "dead": 1, "paused": False}
    ]


async def test_length_is_503_without_redis_and_never_a_false_0(connect):
    assert "Redis is unavailable" in refusal(await connect().get(f"{QUEUES}/reports/length"), 50300)


async def test_dead_messages_come_in_pages_newest_first(connect, redis):
    redis.lpush("report:queue:dead", b"\xff", *(f'{{"RecordId":{number}}}' for number in range(4)))
    admin = connect()
    pages = [data(await admin.get(f"{QUEUES}/reports/dead?PageSize=3&PAGE={page}")) for page in (1, 2, 3)]
    assert [[item["body"] for item in page["items"]] for page in pages] == [
        ['{"RecordId":3}', '{"RecordId":2}', '{"RecordId":1}'],
        ['{"RecordId":0}', r"\xff"],
        [],
    ]
    assert (pages[1]["total"], pages[1]["page"], pages[1]["pageSize"]) == (5, 2, 3)


async def test_pause_and_resume_take_effect_and_are_logged(connect, redis):
    admin = connect()
    with structlog.testing.capture_logs() as logs:
        assert data(await admin.post(f"{QUEUES}/reports/pause"))["paused"]
        assert data(await admin.get(QUEUES))[0]["paused"]
        assert not data(await admin.post(f"{QUEUES}/reports/resume"))["paused"]
    assert [(line["event"], line["pipeline"]) for line in logs] == [
        ("admin paused a pipeline", "reports"),
        ("admin resumed a pipeline", "reports"),
    ]


@pytest.mark.parametrize("name", ["emails", "shop:emails"])
async def test_only_the_configured_pipelines_are_queues(connect, redis, name):
    assert "BARROW_PIPELINES gives reports" in refusal(await connect().get(f"{QUEUES}/{name}/length"), 40401)

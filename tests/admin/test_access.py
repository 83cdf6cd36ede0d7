import pytest

from barrow_admin.app import Sidecar
from tests.support.sidecar import ADMIN_TOKEN, PRODUCER, QUEUES, data, refusal

pytestmark = pytest.mark.usefixtures("redis", "sqlite")


def every_route():
    return [
        (max(route.methods - {"HEAD"}), route.path.format(name="reports"))
        for route in Sidecar().app.routes
        if route.path not in ("/livez", "/readyz")
    ]


@pytest.mark.parametrize(
    "authorization",
    [
        None,
        "Bearer",
        "Bearer wrong",
        f"Bearer {ADMIN_TOKEN}x",
        f"Basic {ADMIN_TOKEN}",
        ADMIN_TOKEN,
        b"Bearer \xff",
    ],
)
async def test_nothing_but_the_probes_answers_without_the_token(connect, authorization):
    stranger = connect(headers={"Authorization": authorization} if authorization else {})
    for method, path in [*every_route(), ("GET", "/nowhere"), ("GET", "/livez/"), ("DELETE", QUEUES)]:
        answer = await stranger.request(method, path)
        refusal(answer, 40100)
        assert answer.headers["WWW-Authenticate"] == "Bearer"
    data(await stranger.get("/livez"))
    data(await stranger.get("/readyz"))


async def test_the_producer_token_opens_only_the_producer_routes(connect):
    producer = connect(headers=PRODUCER)
    opened = {
        path for method, path in every_route() if (await producer.request(method, path)).status_code != 403
    }
    routes = ("create", "submitAnswers", "getResultStatus", "getResult")
    assert opened == {f"/api/assessment/{route}" for route in routes}
    assert not data(await connect().get(QUEUES))[0]["paused"]


async def test_an_unset_producer_token_opens_nothing(connect, monkeypatch):
    monkeypatch.setenv("BARROW_PRODUCER_TOKEN", "")
    refusal(await connect(headers={"Authorization": "Bearer "}).post("/api/assessment/create"), 40100)


async def test_the_scheme_may_be_in_any_case(connect):
    data(await connect(headers={"authorization": f"bearer {ADMIN_TOKEN}"}).get(QUEUES))

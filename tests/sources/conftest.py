import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def network(redis, redis_server, monkeypatch):
    with Proxy(redis_server.port) as proxy:
        monkeypatch.setenv("BARROW_REDIS_URL", f"redis://127.0.0.1:{proxy.port}/0")
        yield proxy

"""A primary, its replica and the Sentinels that watch them."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.support.servers import RedisServer
from tests.support.waiting import eventually

PASSWORD, SENTINEL_PASSWORD = "for-the-data", "for-sentinel"


class SentinelServer(RedisServer):
    """`watching` are the settings for the primary named `shop`."""

    ready_line = b"+monitor master"

    def __init__(self, primary_port, *arguments, watching=()):
        super().__init__("--sentinel", *arguments)
        lines = [f"monitor shop 127.0.0.1 {primary_port} 1", *watching]
        (self.directory / "sentinel.conf").write_text("".join(f"sentinel {line}\n" for line in lines))

    def start(self):
        self._launch(
            [
                "redis-server",
                "sentinel.conf",
                "--bind",
                "127.0.0.1",
                "--port",
                str(self.port),
                *self.arguments,
            ]
        )


@contextmanager
def primary_and_replica():
    options = ["--requirepass", PASSWORD, "--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0"]
    with ExitStack() as servers:
        primary = servers.enter_context(RedisServer(*options))
        replica = servers.enter_context(RedisServer(*options, "--replicaof", "127.0.0.1", str(primary.port)))
        eventually(
            lambda: primary.client(password=PASSWORD).info().get("slave0", {}).get("state") == "online"
        )
        yield primary, replica


@contextmanager
def replicated(closed_port, down_after_ms):
    """The first Sentinel in its `url` is down."""
    with primary_and_replica() as (primary, replica), ExitStack() as servers:
        watching = [f"auth-pass shop {PASSWORD}", f"down-after-milliseconds shop {down_after_ms}"]
        sentinel = servers.enter_context(
            SentinelServer(primary.port, "--requirepass", SENTINEL_PASSWORD, watching=watching)
        )
        asked = sentinel.client(password=SENTINEL_PASSWORD, protocol=2)
        eventually(lambda: [s for s in asked.sentinel_slaves("shop") if s["master-link-status"] == "ok"])
        hosts = f"127.0.0.1:{closed_port},127.0.0.1:{sentinel.port}"
        url = f"redis+sentinel://:{PASSWORD}@{hosts}/shop/0?sentinel_password={SENTINEL_PASSWORD}"
        yield SimpleNamespace(primary=primary, replica=replica, sentinel=sentinel, asked=asked, url=url)

from types import SimpleNamespace

import pytest
import trustme

from tests.support import manual
from tests.support.servers import RedisServer, free_port


@pytest.fixture
def certificates(tmp_path):
    """An authority, and one certificate for 127.0.0.1 that serves Redis and its clients alike."""
    authority, ca, own = trustme.CA(), tmp_path / "ca.pem", tmp_path / "own.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    files = ["--tls-ca-cert-file", ca, "--tls-cert-file", own, "--tls-key-file", own]

    def serving(port):
        return ["--port", "0", "--tls-port", str(port), *files]

    return SimpleNamespace(ca=ca, own=own, serving=serving, query=f"ssl_ca_certs={ca}&ssl_certfile={own}")


@pytest.fixture
def tls_redis(certificates):
    """It speaks only TLS, and wants a client certificate."""
    port = free_port()
    with RedisServer(*certificates.serving(port)) as server:
        server.port, server.url = port, f"rediss://127.0.0.1:{port}/0?{certificates.query}"
        yield server


@pytest.fixture
def acl_redis(monkeypatch):
    """A client with all rights, of a server where barrow is the manual's user."""
    with RedisServer() as server, server.client() as admin:
        admin.execute_command(*manual.blocks("docs/redis.md", "redis")[0].split())
        admin.execute_command("ACL", "SETUSER", "barrow", "~emails", "~emails:dead", "~{emails}:*")
        monkeypatch.setenv("BARROW_REDIS_URL", f"redis://barrow:password@127.0.0.1:{server.port}/3")
        yield admin

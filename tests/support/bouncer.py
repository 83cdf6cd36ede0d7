"""A private PgBouncer, in transaction mode."""

import os
import shutil
import signal

from tests.support.servers import _Server

_SETTINGS = """
[databases]
* = host=127.0.0.1 port={postgres} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {pool_size}
server_round_robin = 1
"""


class PgBouncer(_Server):
    ready_line = b"process up"

    def __init__(self, postgres_server, pool_size):
        self._program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert self._program, "PgBouncer is not installed: `make test` installs it"
        super().__init__()
        settings = _SETTINGS.format(postgres=postgres_server.port, port=self.port, pool_size=pool_size)
        (self.directory / "pgbouncer.ini").write_text(settings)

    def start(self):
        as_user = ["--user=nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        self._launch([self._program, *as_user, "pgbouncer.ini"])

    def kill(self):
        self._end(signal.SIGKILL)

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

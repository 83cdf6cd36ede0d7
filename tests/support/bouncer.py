"""A private PgBouncer, in transaction mode."""

import os
import shutil
import signal

from tests.support.servers import _Server

_SETTINGS = """
[databases]
{databases}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = {pool_size}
server_round_robin = 1
"""


class PgBouncer(_Server):
    ready_line = b"process up"

    def __init__(self, postgres_server, pool_size, databases="* = {server}"):
        self._program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert self._program, "PgBouncer is not installed: `make test` installs it"
        super().__init__()
        databases = databases.format(server=f"host=127.0.0.1 port={postgres_server.port} user=postgres")
        settings = _SETTINGS.format(databases=databases, port=self.port, pool_size=pool_size)
        (self.directory / "pgbouncer.ini").write_text(settings)
        (self.directory / "users.txt").write_text('"postgres" ""\n')

    def start(self):
        as_user = ["--user=nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        self._launch([self._program, *as_user, "pgbouncer.ini"])

    def kill(self):
        self._end(signal.SIGKILL)

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

"""Private Redis and PostgreSQL servers on loopback. Each is a context manager that starts and ends it."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg
import redis

from tests.support.waiting import eventually

_POSTGRES_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def free_port():
    """A port below the ephemeral range, so that no client socket takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class _Server:
    """A child process that keeps its port and its data from one start to the next."""

    ready_line: bytes
    stop_signal: int

    def __init__(self):
        self.port = free_port()
        # Not pytest's tmp_path: an unprivileged PostgreSQL could not enter that.
        self.directory = Path(tempfile.mkdtemp(prefix="barrow-test-"))
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.directory)

    def stop(self):
        """Shut down in good order."""
        self._end(self.stop_signal)

    def restart(self):
        self.stop()
        self.start()

    def _launch(self, command, **options):
        log = self.directory / "server.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, cwd=self.directory, stdout=output, stderr=output, **options
            )
        eventually(lambda: self.ready_line in log.read_bytes() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def _end(self, number):
        self.process.send_signal(number)
        self.process.send_signal(signal.SIGCONT)  # a test may have frozen it
        self.process.wait(30)


class RedisServer(_Server):
    """`arguments` go to redis-server. A persistent one loses nothing it acknowledged, even when killed."""

    ready_line = b"Ready to accept connections"
    stop_signal = signal.SIGTERM

    def __init__(self, *arguments, persistent=False):
        super().__init__()
        persistence = ["--appendonly", "yes", "--appendfsync", "always"] if persistent else []
        self.arguments = [*persistence, *arguments]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        self._launch(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.arguments]
        )

    def kill(self):
        self._end(signal.SIGKILL)

    def client(self, **options):
        """A client whose replies are bytes."""
        return redis.Redis("127.0.0.1", self.port, **options)


class PostgresServer(_Server):
    """Trusts the user `postgres`, and does not wait for the disk. `arguments` go to postgres, and win."""

    ready_line = b"ready to accept connections"
    stop_signal = signal.SIGINT

    def __init__(self, *arguments):
        super().__init__()
        self.arguments = arguments
        self._programs = _postgres_programs()
        self._as_user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [self._programs / "initdb", *options, "data"],
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            check=True,
            **self._as_user,
        )

    def start(self):
        options = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port), *options, *self.arguments]
        self._launch(command, **self._as_user)

    def kill(self):
        """Crash: the next start has to recover. SIGKILL would leave the server's children behind."""
        self._end(signal.SIGQUIT)

    def kill_9(self):
        """End every process of the server at once, with no chance to tidy up."""
        self.process.send_signal(signal.SIGSTOP)  # or it would start new children
        children = psutil.Process(self.process.pid).children()
        for child in children:
            child.kill()
        eventually(lambda: all(child.status() == psutil.STATUS_ZOMBIE for child in children))
        self._end(signal.SIGKILL)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        """Run a statement outside any transaction, as CREATE DATABASE requires."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)


def _postgres_programs():
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = [found for place in _POSTGRES_PLACES for found in Path("/").glob(f"{place}/initdb")]
    assert installed, "PostgreSQL is not installed: `make test` installs it"
    return max(installed).parent

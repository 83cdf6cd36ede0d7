"""The script sees only a PATH of stand-ins, so nothing is really installed."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "ensure-server.sh"


class Machine:
    def __init__(self, folder):
        self.folder = folder
        (folder / "env").symlink_to(shutil.which("env"))
        (folder / "calls").touch()
        self.installing = f'case "$*" in *install*) {shutil.which("cp")} "$0" {folder}/redis-server ;; esac'

    def has(self, program, script=""):
        path = self.folder / program
        path.write_text(f'#!/bin/sh\necho {program} "$@" >>{self.folder}/calls\n{script}\n')
        path.chmod(0o755)

    def ensure_redis(self, uid, typed=None):
        self.has("id", f"echo {uid}")
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{typed}\n".encode())
        try:
            stdin = subprocess.DEVNULL if typed is None else terminal
            command = ["/bin/sh", SCRIPT, "redis"]
            return subprocess.run(
                command, env={"PATH": self.folder}, stdin=stdin, capture_output=True, text=True
            )
        finally:
            os.close(keyboard)
            os.close(terminal)

    @property
    def calls(self):
        return (self.folder / "calls").read_text()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def debian(machine):
    machine.has("apt-get", machine.installing)
    machine.has("sudo", '"$@"')
    machine.has("service")
    return machine


def test_a_server_that_is_there_is_left_alone(debian):
    debian.has("redis-server")

    assert debian.ensure_redis(uid=0).returncode == 0
    assert debian.calls == ""


def test_root_installs_at_once_and_stops_the_system_service(debian):
    assert debian.ensure_redis(uid=0).returncode == 0
    assert debian.calls.endswith("--no-install-recommends redis-server\nservice redis-server stop\n")
    assert "sudo" not in debian.calls


def test_another_user_is_asked_first(debian):
    ended = debian.ensure_redis(uid=1000, typed="y")

    assert ended.returncode == 0
    assert "Run `sudo apt-get install redis-server` now?" in ended.stdout
    assert "sudo env DEBIAN_FRONTEND=noninteractive apt-get install" in debian.calls


@pytest.mark.parametrize("typed", ["n", "", None])
def test_without_a_yes_the_command_is_only_printed(debian, typed):
    ended = debian.ensure_redis(uid=1000, typed=typed)

    assert ended.returncode == 1
    assert ended.stderr.endswith("sudo apt-get install redis-server\n")
    assert "apt-get" not in debian.calls


def test_a_failed_install_gives_the_command(debian):
    debian.has("apt-get", "exit 100")

    ended = debian.ensure_redis(uid=0)

    assert ended.returncode == 1
    assert ended.stderr.endswith("try again: apt-get install redis-server\n")


def test_homebrew_is_used_without_sudo(machine):
    machine.has("brew", machine.installing)

    assert machine.ensure_redis(uid=501, typed="yes").returncode == 0
    assert machine.calls.endswith("brew install redis\n")

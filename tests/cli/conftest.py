import subprocess
import sys
from pathlib import Path

import pytest

SHOP = """
import pathlib

import barrow
import msgspec

class Order(msgspec.Struct):
    order_id: int

@barrow.pipeline(barrow.RedisList("emails"))
async def emails(job: barrow.Job[Order]) -> None:
    if job.message.order_id < 0:
        raise barrow.Reject("no such order \\x1b[2J")
    print("emailed", job.message.order_id)

@barrow.periodic("0 0 1 1 *")
def stocktake() -> None:
    pathlib.Path("counted").touch()

@barrow.periodic("0 0 1 1 *")
def audit() -> None:
    raise ValueError("the books do not balance")
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A user's module in the working directory, whose `emails` is the only pipeline."""
    (tmp_path / "shop.py").write_text(SHOP)
    monkeypatch.setenv("BARROW_PIPELINES", "shop:emails")


@pytest.fixture
def barrow(tmp_path):
    """`barrow("status")` runs the command to its end in tmp_path, and checks its exit status."""

    def run(*arguments, stdin="", status=0):
        command = [Path(sys.executable).with_name("barrow"), *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def mistake(barrow):
    """Runs a command that must fail with one line, and gives that line."""

    def run(*arguments, stdin=""):
        result = barrow(*arguments, stdin=stdin, status=1)
        [line] = result.stderr.splitlines()
        assert line.startswith("Error: ")
        assert result.stdout == ""
        return line

    return run

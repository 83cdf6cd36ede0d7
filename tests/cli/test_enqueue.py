import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("shop")


def orders(count):
    return "".join(f'{{"order_id":{number}}}\n' for number in range(count))


def test_lines_are_sent_in_order_as_they_were_written(barrow, redis, tmp_path):
    bodies = [b'{"OrderId": "9007199254740993", "Note":1.50}', '{"order_id":2,"to":"张\u2028三"}'.encode()]
    (tmp_path / "orders.jsonl").write_bytes(b"\xef\xbb\xbf%s\r\n\r\n  \r\n%s" % tuple(bodies))

    result = barrow("enqueue", "emails", "orders.jsonl")

    assert (result.stdout, result.stderr) == ("Enqueued 2 messages on emails.\n", "")
    assert redis.rpop("emails", 3) == bodies


def test_standard_input_may_hold_several_batches(barrow, redis):
    barrow("enqueue", "shop:emails", stdin=orders(2500))
    assert redis.rpop("emails", 3000) == orders(2500).encode().split()


def test_a_bad_line_is_named_by_number_and_nothing_is_sent(mistake, redis):
    line = mistake("enqueue", "emails", stdin=orders(1500) + '\n{"order_id":"seven"}\n')
    assert "line 1502" in line
    assert "order_id" in line
    assert redis.llen("emails") == 0


def test_a_missing_file_is_named(barrow):
    assert "'nowhere.jsonl': No such file" in barrow("enqueue", "emails", "nowhere.jsonl", status=2).stderr


def test_an_outage_says_where_to_go_on(mistake):
    line = mistake("enqueue", "emails", stdin="\n" + orders(3))
    assert "Redis is unavailable" in line
    assert "0 of 3" in line
    assert "line 2" in line


def test_a_terminal_is_shown_progress(redis, tmp_path):
    screen, terminal = pty.openpty()
    (tmp_path / "orders.jsonl").write_text(orders(10))
    command = [Path(sys.executable).with_name("barrow"), "enqueue", "emails", "orders.jsonl"]
    shown = b""
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env={**os.environ, "TERM": "xterm"}):
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", 0) as output:  # Linux ends a terminal with EIO
            while chunk := output.read(4096):
                shown += chunk
    assert b"Sending" in shown
    assert redis.llen("emails") == 10

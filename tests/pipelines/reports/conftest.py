import json

import pytest

from tests.support.reports import Records

# A generator that notes each run in runs.txt, and then does as the files beside it say.
STEERED = """
import os, time
from pathlib import Path
from barrow_domain.reports import scoring

def generate(db, record_id):
    with open("runs.txt", "a") as runs:
        print(record_id, file=runs)
    scoring.generate(db, record_id)
    while Path(f"hold-{record_id}").exists():
        time.sleep(0.01)
    if Path(f"crash-{record_id}").exists():
        os._exit(1)
    if Path(f"fail-{record_id}").exists():
        raise RuntimeError("the printer is on fire")
"""


class Queue:
    """`report:queue` as a producer sees it."""

    def __init__(self, redis):
        self._redis = redis

    def push(self, *record_ids, **fields):
        self._redis.lpush("report:queue", *(json.dumps({"RecordId": i, **fields}) for i in record_ids))

    def waiting(self):
        return self._oldest_first("report:queue")

    def dead(self):
        return self._oldest_first("report:queue:dead")

    def _oldest_first(self, key):
        return [json.loads(body) for body in reversed(self._redis.lrange(key, 0, -1))]


class Generator:
    """Steers the generator of the workers that the test starts."""

    def __init__(self, directory):
        self._directory = directory
        (directory / "steered.py").write_text(STEERED)
        (directory / "runs.txt").touch()

    def will(self, action, record_id):
        (self._directory / f"{action}-{record_id}").touch()

    def will_not(self, action, record_id):
        (self._directory / f"{action}-{record_id}").unlink()

    def runs(self):
        return [int(line) for line in (self._directory / "runs.txt").read_text().split()]


@pytest.fixture
def records(database):
    return Records(database)


@pytest.fixture
def queue(redis):
    return Queue(redis)


@pytest.fixture
def generator(tmp_path, monkeypatch):
    monkeypatch.setenv("BARROW_REPORT_GENERATOR", "steered:generate")
    return Generator(tmp_path)


@pytest.fixture
def worker(spawn, redis):
    """Starts `barrow run reports`, with retries that come at once unless the test says otherwise."""
    return lambda **env: spawn("barrow", "run", "reports", **{"BARROW_REPORT_RETRY_DELAYS": "0,0,0", **env})

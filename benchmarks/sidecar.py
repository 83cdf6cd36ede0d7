"""The sidecar's answers with a million records and a million messages."""

import secrets
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import httpx

from benchmarks import records
from benchmarks.measures import Figure, Figures
from benchmarks.trial import Trial, TrialFailed

LIST = Figure("getList", "ms")
LIST_FAILED = Figure("getList of the failed", "ms")
COUNTS = Figure("queue counts", "ms")
BATCH = Figure("batchRegenerateReport", "ms")

_SIZE = 1_000_000
_BATCH_SIZE = 10_000
_RECORDS = "/api/admin/assessmentRecord"


def answers(trial: Trial) -> Figures:
    first_failed = trial.case.jobs + 1
    records.add_assessments(trial.db, _BATCH_SIZE, status=5)
    records.add_assessments(trial.db, _SIZE - _BATCH_SIZE - trial.case.jobs, status=4)
    trial.db.execute("vacuum analyze assessment_records")
    trial.produce(stop=_SIZE)

    token = secrets.token_hex()
    command = str(Path(sys.executable).with_name("barrow-admin"))
    sidecar = trial.start([command], BARROW_ADMIN_BIND="127.0.0.1:0", BARROW_ADMIN_TOKEN=token)
    trial.wait_until(lambda: sidecar.logs("sidecar listening"))
    address = f"http://127.0.0.1:{sidecar.logs('sidecar listening')[0]['port']}"
    headers = {"Authorization": f"Bearer {token}"}

    with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=60) as client:

        def timed(method: str, path: str, expected: str, body: Any = None) -> float:
            started = time.monotonic()
            answer = client.request(method, path, json=body)
            milliseconds = 1000 * (time.monotonic() - started)
            if expected not in answer.text:
                raise TrialFailed(f"{path} answered without {expected}: {answer.text[:500]}")
            return milliseconds

        def usual(path: str, expected: str) -> float:
            return statistics.median(timed("GET", path, expected) for _ in range(11))

        batch = {"recordIds": list(range(first_failed, first_failed + _BATCH_SIZE))}
        return {
            LIST: usual(f"{_RECORDS}/getList", f'"total":{_SIZE},'),
            LIST_FAILED: usual(f"{_RECORDS}/getList?status=5", f'"total":{_BATCH_SIZE},'),
            COUNTS: usual("/api/admin/queues", f'"waiting":{_SIZE},'),
            BATCH: timed(
                "POST", f"{_RECORDS}/batchRegenerateReport", f'"successCount":{_BATCH_SIZE},', batch
            ),
        }

"""The Python side of the formats in prelude.lua."""

import re
from datetime import datetime
from functools import cache

from msgspec import Struct

from barrow.engine.jobs import Claim
from barrow.sources.redis import Script

_TICKET = re.compile(rb"(\S+) (\d+) (\d+)\n|\n")


class Cause(Struct):
    """What is kept about a dead letter, beside its bare body."""

    id: str
    error: str
    traceback: str
    attempt: int
    crashes: int
    died_at: datetime


@cache
def script(name: str) -> Script:
    return Script(__package__, name)


def ticket(job_id: str, attempt: int = 1, crashes: int = 0) -> str:
    return f"{job_id} {attempt} {crashes}"


def claim_from(entry: bytes, worker: str, number: int) -> Claim:
    """An entry that is corrupt becomes a new job whose body is all of it, so it ends as a dead letter."""
    found = _TICKET.match(entry)
    body = entry[found.end() :] if found else entry
    if found and found[1]:
        attempt, crashes = (int(digits[:9]) for digits in found.group(2, 3))
        return Claim(found[1].decode(errors="replace"), body, worker, number, max(attempt, 1), crashes)
    return Claim(f"{worker}-{number}", body, worker, number)

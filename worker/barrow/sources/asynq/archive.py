"""One type's part of a queue's archive, as dead letters."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from barrow.engine.source import DeadLetter, DeadMark
from barrow.sources.asynq.tasks import Cause, attempt_of, script, task_id_in
from barrow.sources.asynq.wire import read_task

_STEP = 500
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")


class Archive:
    def __init__(self, key: str, kind: str) -> None:
        self._key, self._kind = key, kind

    def page(self, offset: int, limit: int, first: str = "newest") -> list[DeadLetter]:
        while (rows := script.ask(self._key, "dead_letters", self._kind, offset, limit, first)) is None:
            pass
        return [_letter(*row) for row in rows]

    def find(self, ids: Collection[str]) -> list[DeadLetter]:
        return [_letter(*row) for row in self._rows(ids)]

    def mark(self) -> DeadMark:
        while (found := script.ask(self._key, "mark_dead", self._kind)) is None:
            pass
        return DeadMark(*found)

    def remove(self, letters: Sequence[DeadLetter], replay: bool) -> int:
        removed, oldest_first = 0, letters[::-1]
        for first in range(0, len(letters), _STEP):
            wanted, fields = {each.id: each.serial for each in oldest_first[first : first + _STEP]}, []
            for task_id, job_id, msg, _, _, score in self._rows(wanted):
                if _text(job_id) in wanted and wanted[_text(job_id)] in (None, _serial(score)):
                    fields += [task_id, job_id, score or b"", _afresh(msg) if replay else b""]
            removed += script.ask(self._key, "remove_dead", "replay" if replay else "discard", *fields)
        return removed

    def _rows(self, ids: Collection[str]) -> list[list[bytes]]:
        """Each id is a job's or a task's."""
        texts = [text for each in ids for text in (each, task_id_in(each))]
        task_ids = dict.fromkeys(spelling for text in texts for spelling in _spellings(text))
        rows, wanted = script.ask(self._key, "find_dead", self._kind, *task_ids), set(ids)
        return [row for row in rows if _text(row[0]) in wanted or _text(row[1]) in wanted]


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _spellings(text: str) -> list[bytes]:
    """What `_text` may have been given. Only a corrupt id is not UTF-8."""
    plain = text.encode(errors="backslashreplace")
    return [plain, _ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()), plain)]


def _afresh(msg: bytes) -> bytes:
    if (task := read_task(msg)) is None or not task.retried:
        return b""
    task.retried = 0
    return task.SerializeToString()


def _serial(score: bytes | None) -> int | None:
    return int(min(max(float(score), 0), 2**53)) if score else None  # a corrupt score may be infinite


def _letter(
    _task_id: bytes, job_id: bytes, msg: bytes, about: bytes, time: bytes, score: bytes
) -> DeadLetter:
    cause, died_at, serial = Cause(), None, _serial(score)
    with suppress(msgspec.DecodeError):
        cause = msgspec.json.decode(about, type=Cause)
    with suppress(ValueError, OverflowError, OSError):
        died_at = datetime.fromtimestamp(float(time), UTC)
    if (task := read_task(msg)) is None:
        error = cause.error or "its msg cannot be read"
        return DeadLetter(_text(job_id), msg, error, died_at=died_at, serial=serial)
    error = cause.error or task.error_msg or "another program archived it, so its cause is unknown"
    return DeadLetter(
        _text(job_id), task.payload, error, cause.traceback, attempt_of(task), cause.crashes, died_at, serial
    )

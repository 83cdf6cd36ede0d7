"""A list's dead letters. They stay bare, for other programs to read and change.

So what barrow knows of each is kept beside the list (keys.lua), and a letter's place, counted from the
oldest, is only a guess until its body's digest confirms it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha1
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import msgspec

from barrow.engine.source import DeadLetter, DeadMark
from barrow.sources.redis import reaching
from barrow.sources.redis_list.entries import Cause, ask

_SCAN_BYTES = 1024 * 1024
_LOOK_STEP, _REMOVE_STEP, _NUMBER_STEP = 50, 500, 2000
_DIGEST_LENGTH = 16
_FOREIGN_ID = re.compile(rf"([0-9a-f]{{{_DIGEST_LENGTH}}})-(\d{{1,10}})")
_UNKNOWN = "another program put it here, so its cause is unknown"


class _Clue(NamedTuple):
    id: str
    digest: str
    place: int
    cause: bytes = b""
    serial: int | None = None


class DeadList:
    def __init__(self, key: str) -> None:
        self._key, self._dead = key, f"{key}:dead"

    def page(self, offset: int, limit: int, first: Literal["newest", "oldest"]) -> list[DeadLetter]:
        return [
            _letter(body, cause, f"{_digest(body)}-{place}", serial)
            for body, cause, place, serial in ask(self._key, "dead_letters", offset, limit, first)
        ]

    def find(self, ids: Collection[str]) -> list[DeadLetter]:
        """Newest first."""
        with reaching(key=self._key) as server:
            found = sorted(self._follow(server, self._clues(server, ids)), key=lambda pair: -pair[0].place)
        return [_letter(body, clue.cause, clue.id, clue.serial) for clue, body in found]

    def mark(self) -> DeadMark:
        """Only reading all the bodies shows which of them another program pushed."""
        mark = DeadMark(*ask(self._key, "mark_dead"))
        copies: Counter[bytes] = Counter()
        place = 0
        while digests := ask(self._key, "dead_digests", place, mark.count):
            copies.update(digests)
            place += len(digests)
        left = iter(copies.items())
        while some := list(islice(left, _NUMBER_STEP)):
            ask(self._key, "number_dead", mark.up_to, *chain(*some))
        return mark

    def remove(self, letters: Sequence[DeadLetter], replay: bool) -> int:
        left, removed = list(reversed(letters)), 0
        while left:
            fields = [field for letter in left[:_REMOVE_STEP] for field in _sought(letter, removed)]
            sought, found = ask(self._key, "remove_dead", "replay" if replay else "discard", *fields)
            left, removed = left[sought:], removed + found
        return removed

    def _clues(self, server: Any, ids: Collection[str]) -> list[_Clue]:
        wanted = list(dict.fromkeys(filter(str.isprintable, ids)))
        reads = server.pipeline().llen(self._dead)
        causes, burials = f"{{{self._key}}}:causes", f"{{{self._key}}}:burials"
        for each in wanted:
            reads.hget(causes, each).zrevrank(burials, each).zscore(burials, each)
        length, *known = reads.execute()
        clues = []
        for each, cause, rank, serial in zip(wanted, known[::3], known[1::3], known[2::3], strict=True):
            if cause and rank is not None:
                place = max(length - 1 - rank, 0)
                clues.append(_Clue(each, cause[:_DIGEST_LENGTH].decode(), place, cause[40:], int(serial)))
            elif foreign := _FOREIGN_ID.fullmatch(each):
                clues.append(_Clue(each, foreign[1], int(foreign[2])))
        return clues

    def _follow(self, server: Any, clues: list[_Clue]) -> Iterator[tuple[_Clue, bytes]]:
        astray = defaultdict(list)
        for clue, body in zip(clues, self._bodies_at(server, [clue.place for clue in clues]), strict=True):
            if body is not None and _digest(body) == clue.digest:
                yield clue, body
            else:
                astray[clue.digest].append(clue)
        if not astray:
            return
        # A guess is nearly always too high, since letters only sink as older ones leave.
        length = server.llen(self._dead)
        start = min(length, 1 + max(clue.place for clue in chain(*astray.values())))
        for body in chain(self._bodies(server, start, 0), self._bodies(server, length, start)):
            if (digest := _digest(body)) in astray:
                yield astray[digest].pop(), body
                if not astray[digest]:
                    del astray[digest]
                if not astray:
                    return

    def _bodies_at(self, server: Any, places: list[int]) -> Iterator[bytes | None]:
        for first in range(0, len(places), _LOOK_STEP):
            reads = server.pipeline(transaction=False)
            for place in places[first : first + _LOOK_STEP]:
                reads.lindex(self._dead, -1 - place)
            yield from reads.execute()

    def _bodies(self, server: Any, above: int, lowest: int) -> Iterator[bytes]:
        """Those from below one place down to another, in steps that grow while they prove small."""
        step = 8
        while above > lowest:
            below = max(above - step, lowest)
            bodies = server.lrange(self._dead, -above, -1 - below)
            yield from bodies
            above, step = below, min(2 * step, 4096) if sum(map(len, bodies)) < _SCAN_BYTES else step


def _digest(body: bytes) -> str:
    return sha1(body, usedforsecurity=False).hexdigest()[:_DIGEST_LENGTH]


def _letter(body: bytes, cause: bytes, foreign_id: str, serial: int | None) -> DeadLetter:
    if not cause:
        return DeadLetter(foreign_id, body, _UNKNOWN, serial=serial)
    known = msgspec.structs.asdict(msgspec.json.decode(cause, type=Cause))
    return DeadLetter(body=body, serial=serial, **known)


def _sought(letter: DeadLetter, sunk_by: int) -> tuple[bytes, str, int | str, int | str]:
    place = "" if letter.died_at else int(letter.id.partition("-")[2]) - sunk_by
    return letter.body, letter.id, letter.serial or "", place

"""The totals in Redis. Every function blocks, and raises `barrow.Unavailable` while Redis is down."""

import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import msgspec

import barrow
from barrow_domain.commission import periods
from barrow_domain.commission.values import LARGEST, Key, Sales, Tally

_PREFIX = "commission:stats:"
_LAST_CLOSED = "barrow:commission:closed"
_NUMBER = re.compile(b"0|[1-9][0-9]{0,18}")
_NAME = re.compile(f"{_PREFIX}({_NUMBER.pattern.decode()}):({periods.PATTERN})".encode())
_FIELDS = ("total_count", "total_amount", "barrow_mark", "barrow_checked")

_decode_merged = msgspec.json.Decoder(list[tuple[int, int, int, int] | bool], strict=False).decode


class Hash(NamedTuple):
    total: Sales
    mark: bytes | None  # differs after each time the hash is lost
    checked_at: float  # when it was last compared with the ledger


def read(keys: Collection[Key]) -> dict[Key, Hash]:
    """Leaves out the keys that are absent, or hold no totals."""
    with barrow.redis_client() as redis:
        commands = redis.pipeline(transaction=False)
        for key in keys:
            commands.hmget(_name(key), _FIELDS)
        replies = commands.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception) and "WRONGTYPE" not in str(reply):
                raise reply
    return {key: found for key, reply in zip(keys, replies, strict=True) if (found := _as_hash(reply))}


def merge(tallies: Mapping[Key, Tally], now: datetime) -> dict[Key, Tally]:
    """Raise the hashes to these tallies, and give each key's tally with what only its hash knew.

    A missing hash is made, unless its period is closed or its expiry has passed.
    """
    if not tallies:
        return {}
    expiries = {
        period: str(int(periods.expiry(period, now.tzinfo).timestamp()))
        for period in {k.period for k in tallies}
    }
    arguments = [(key.period, expiries[key.period], *_as_text(tally)) for key, tally in tallies.items()]
    reply = _run(
        "merge", [_LAST_CLOSED, *map(_name, tallies)], secrets.token_hex(8), msgspec.json.encode(arguments)
    )
    merged = dict(tallies)
    for key, numbers in zip(tallies, _decode_merged(reply), strict=True):
        if isinstance(numbers, tuple):
            count, counted_count, amount, counted_amount = numbers
            merged[key] = Tally(Sales(count, amount), Sales(counted_count, counted_amount))
    return merged


def vouch(key: Key, mark: bytes, checked_at: float) -> None:
    _run("vouch", [_name(key)], mark, checked_at)


def scan(batch: int) -> Iterator[list[Key]]:
    """The keys whose names are those of statistics, about `batch` at a time. One may come twice."""
    cursor = None
    while cursor != 0:
        with barrow.redis_client() as redis:
            cursor, names = redis.scan(cursor or 0, match=f"{_PREFIX}*", count=batch)
        matches = filter(None, map(_NAME.fullmatch, set(names)))
        if keys := [Key(int(match[1]), match[2].decode()) for match in matches if int(match[1]) <= LARGEST]:
            yield keys


def close(period: str) -> None:
    """From now on no hash is made for this period or an earlier one, however late a worker comes with it."""
    with barrow.redis_client() as redis:
        redis.set(_LAST_CLOSED, period)


def delete(keys: Collection[Key]) -> None:
    if keys:
        with barrow.redis_client() as redis:
            redis.unlink(*map(_name, keys))


def _name(key: Key) -> str:
    return f"{_PREFIX}{key.allocation_id}:{key.period}"


def _as_text(tally: Tally) -> Iterator[str]:
    return map(str, (tally.total.count, tally.counted.count, tally.total.amount, tally.counted.amount))


def _as_hash(reply: list[bytes | None] | Exception) -> Hash | None:
    if isinstance(reply, Exception):
        return None
    count, amount, mark, checked_at = reply
    numbers = [number for number in (count, amount) if number is not None]
    if not numbers or not all(_NUMBER.fullmatch(number) and int(number) <= LARGEST for number in numbers):
        return None
    return Hash(Sales(int(count or 0), int(amount or 0)), mark, float(checked_at or 0))


def _run(script: str, keys: list[str], *arguments: object) -> bytes:
    with barrow.redis_client() as redis:
        reply: bytes = redis.register_script(_source(script))(keys, arguments)
    return reply


@cache
def _source(script: str) -> bytes:
    return files(__package__).joinpath(f"{script}.lua").read_bytes()

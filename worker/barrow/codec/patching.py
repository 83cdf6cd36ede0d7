"""Making a handler's changes in the producer's own JSON."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Raw

from barrow.codec.comparing import fields_of, names_by_key
from barrow.codec.containers import decoded
from barrow.codec.envelopes import envelope_of
from barrow.codec.reader import Reader, walk
from barrow.codec.records import Record
from barrow.codec.syntax import NUMBER, dump_exactly, fold, parse, parse_nested

_MOST_COMPARED = 50  # with each changed item, so that a long list takes linear time


class Patcher:
    """`sent` is the producer's tree. `old` and `new` are the message before and after, as we write it."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._aliases: dict[str, set[str]] = {}
        for record in walk(reader):
            for field in record.fields if isinstance(record, Record) else ():
                keys = map(fold, [field.key, *field.other_keys])
                self._aliases.setdefault(field.written_key or field.key, set()).update(keys)

    def candidates(self, sent: Any, old: Any, new: Any) -> Iterator[Any]:
        """A model's validator may take its fields from inside one of the members."""
        yield self.message(sent, old, new)
        for key in sent if type(sent) is dict else ():
            if type(decoded(sent[key])) is dict:
                yield sent | {key: self.message(sent[key], old, new)}

    def message(self, sent: Any, old: Any, new: Any) -> Any:
        """A message keeps its envelope."""
        if type(sent) is str and decoded(sent) is not sent:
            return _within_text(self.message, sent, old, new)
        if envelope := envelope_of(sent, self._reader):
            return sent | {envelope.payload: self.message(sent[envelope.payload], old, new)}
        return self._value(sent, old, new)

    def _value(self, sent: Any, old: Any, new: Any) -> Any:
        if _same(old, new):
            return sent
        match sent, old, new:
            case str(), dict() | list(), dict() | list() if decoded(sent) is not sent:
                return _within_text(self._value, sent, old, new)
            case dict(), dict(), dict():
                return self._members(sent, old, new)
            case list(), list(), list() if len(sent) == len(old):
                return self._items(sent, old, new)
            case {"$values": values}, list(), list():
                return sent | {"$values": self._value(values, old, new)}
            case dict(), list(), list():  # PHP's list with keys
                return self._value(list(sent.values()), old, new)
            case int() | Raw(), str(), str() if NUMBER.fullmatch(new) and new[0] != "+":
                return Raw(new)  # a decimal stays a number
        return new

    def _members(self, sent: dict[str, Any], old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        result = dict(sent)
        foreign = [(key, fold(key)) for key in sent if key not in old and key not in new]
        for name in old | new:
            if name in old and name in new and _same(old[name], new[name]):
                continue
            spellings = self._aliases.get(name) or {fold(name)}
            keys = [name] if name in sent else [key for key, folded in foreign if folded in spellings]
            for key in keys or [name]:
                if name not in new:
                    result.pop(key, None)
                else:
                    result[key] = (
                        self._value(sent[key], old[name], new[name]) if keys and name in old else new[name]
                    )
        return result

    def _items(self, sent: list[Any], old: list[Any], new: list[Any]) -> list[Any]:
        return [
            item if n is None else self._value(sent[n], old[n], item)
            for item, n in zip(new, _origins(old, new), strict=True)
        ]


def revealed(value: Any, tree: Any) -> Any:
    """The tree that was written for a value, with the secrets and the fields that Pydantic leaves out."""
    if hasattr(value, "get_secret_value"):
        return _jsonable(value.get_secret_value())
    if type(tree) is list and isinstance(value, list | tuple) and len(value) == len(tree):
        return list(map(revealed, value, tree))
    if type(tree) is not dict or not (parts := fields_of(value)):
        return tree
    for name, field in getattr(value, "__pydantic_fields__", {}).items():
        if field.exclude:
            with suppress(ValueError):  # it has no JSON
                tree[field.serialization_alias or name] = _jsonable(parts[name])
    names = {} if parts is value else names_by_key(value)
    return {key: revealed(parts.get(names.get(fold(key), key)), item) for key, item in tree.items()}


def _jsonable(value: Any) -> Any:
    from pydantic_core import to_json

    return parse(to_json(value, by_alias=True))


def _within_text(patch: Callable[[Any, Any, Any], Any], sent: str, old: Any, new: Any) -> str:
    """What was encoded twice stays so."""
    return dump_exactly(patch(parse_nested(sent, keep_surrogates=True), old, new)).decode()


def _origins(old: list[Any], new: list[Any]) -> list[int | None]:
    """Where each item was: in the place of an equal one, or else of the one whose own values it has."""
    places: dict[bytes, list[int]] = {}
    for n in reversed(range(len(old))):
        places.setdefault(dump_exactly(old[n]), []).append(n)
    origins = [found.pop() if (found := places.get(dump_exactly(item))) else None for item in new]
    left = sorted(n for found in places.values() for n in found)
    changed = [position for position, origin in enumerate(origins) if origin is None]
    least = 0 if len(left) == len(changed) else 1  # where items came or went, a place alone says nothing
    counts = Counter(mark for item in old for mark in _marks(item))
    own = {n: {mark for mark in _marks(old[n]) if counts[mark] == 1} for n in left}
    for position in changed:
        marks = _marks(new[position])
        likeness = {n: len(own[n] & marks) for n in left[:_MOST_COMPARED]}
        if likeness and likeness[best := max(likeness, key=likeness.__getitem__)] >= least:
            origins[position] = best
            left.remove(best)
    return origins


def _marks(item: Any) -> set[tuple[str, bytes]]:
    return {(key, dump_exactly(item[key])) for key in item} if type(item) is dict else set()


def _same(old: Any, new: Any) -> bool:
    return bool(old == new) and dump_exactly(old) == dump_exactly(new)  # true is not 1

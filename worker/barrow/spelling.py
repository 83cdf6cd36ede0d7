"""Respelling a producer's JSON the way a Python type spells it: key names, dates and times.

Values travel as `Raw`, so what needs no respelling keeps its exact bytes.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, inspect

from barrow.config import setting

Json = bytes | Raw
Speller = Callable[[Json], Json]

members_of = msgspec.json.Decoder(dict[str, Raw]).decode
_items_of = msgspec.json.Decoder(list[Raw]).decode
_text_of = msgspec.json.Decoder(str).decode
_encode = msgspec.json.Encoder().encode

_RECORDS = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType)


def fold(name: str) -> str:
    """RecordId, recordId and record_id are one name. `_id` is not `id`."""
    return (name[:1] + name[1:].replace("_", "").replace("-", "")).casefold()


def speller_for(kind: Any) -> Speller:
    """JSON of the wrong shape passes through unchanged, for the typed decoder to explain."""
    return _speller([inspect.type_info(kind)], {}) or (lambda json: json)


def _speller(kinds: Iterable[inspect.Type], known: dict[frozenset[int], Speller]) -> Speller | None:
    options = list(_options(kinds))
    if records := [kind for kind in options if isinstance(kind, _RECORDS)]:
        return _record_speller(records, known)
    match options:
        case [inspect.DateTimeType(tz=zoned)]:
            return partial(_respell_time, add_zone=zoned is not False)
        case [inspect.CollectionType(item_type=item)] if spell := _speller([item], known):
            return partial(_respell_items, spell=spell)
        case [inspect.DictType(value_type=value)] if spell := _speller([value], known):
            return partial(_respell_values, spell=spell)
    return None


def _options(kinds: Iterable[inspect.Type]) -> Iterator[inspect.Type]:
    for kind in kinds:
        if isinstance(kind, inspect.UnionType):
            yield from _options(kind.types)
        elif isinstance(kind, inspect.Metadata):
            yield from _options([kind.type])
        elif not isinstance(kind, inspect.NoneType):
            yield kind


def _record_speller(records: list[Any], known: dict[frozenset[int], Speller]) -> Speller:
    fields: dict[str, list[inspect.Type]] = {}
    for record in records:
        if tag := getattr(record, "tag_field", None):
            fields[tag] = []
        for field in record.fields:
            fields.setdefault(field.encode_name, []).append(field.type)
    names = frozenset(fields)
    by_fold = {fold(name): name for name in fields}
    inner: dict[str, Speller] = {}

    def respell(json: Json) -> Json:
        try:
            members = members_of(json)
        except msgspec.ValidationError:
            return json
        if not inner and names.issuperset(members):
            return json
        named = {by_fold.get(fold(key), key): members[key] for key in members if key not in names}
        named |= {key: members[key] for key in members.keys() & names}  # an exact name wins
        for name in inner.keys() & named.keys():
            named[name] = Raw(inner[name](named[name]))
        return _encode(named)

    identity = frozenset(map(id, records))
    if identity not in known:  # a type may contain itself
        known[identity] = respell
        inner.update({name: spell for name in fields if (spell := _speller(fields[name], known))})
    return known[identity]


def _respell_items(json: Json, spell: Speller) -> Json:
    try:
        return _encode([Raw(spell(item)) for item in _items_of(json)])
    except msgspec.ValidationError:
        return json


def _respell_values(json: Json, spell: Speller) -> Json:
    try:
        return _encode({key: Raw(spell(value)) for key, value in members_of(json).items()})
    except msgspec.ValidationError:
        return json


def _respell_time(json: Json, *, add_zone: bool) -> Json:
    try:
        if not (text := _text_of(json).strip()):
            return b"null"
        moment = datetime.fromisoformat(text.upper().replace("/", "-"))
    except (msgspec.ValidationError, ValueError):
        return json
    if add_zone and moment.tzinfo is None:
        moment = moment.replace(tzinfo=setting("time_zone"))
    return _encode(moment)

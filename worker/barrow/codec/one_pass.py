"""Reading a clean message in one pass of msgspec's, about five times as fast as the readers do.

msgspec cannot be given the declared type: it would skip `Sku` as unknown, and leave `sku` its default. So it
gets a twin of each record, with the keys that the readers have met, which forbids all others. What the twin
reads is therefore what the readers would. They get what it refuses, and the fields with no strict type.
"""

import re
import typing
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from barrow.codec.containers import Array, Dict, Tuple, Union
from barrow.codec.envelopes import ENVELOPES
from barrow.codec.reader import Reader, Refused, walk
from barrow.codec.records import Field, Record
from barrow.codec.scalars import Constrained
from barrow.codec.syntax import parse

Decode = Callable[[bytes], Any]
Style = Callable[[str, Field], bool]

# Each gets a decoder, so that producers who spell differently can share a queue.
_STYLES: Sequence[Style] = (
    lambda key, field: key == field.key,
    lambda key, field: key != field.key and key[0].isupper(),
    lambda key, field: key != field.key and not key[0].isupper(),
)
_NEVER_SKIPPED = {"$ref", "$values", *(envelope.mark for envelope in ENVELOPES)}
_PLAIN_KEY = re.compile(r"(?!\d+$)[\w$@.: -]+")
_DOTNET_KEY = re.compile(rb'\$(?:id|ref|type|values)"')


class OnePass:
    def __init__(self, kind: Any, reader: Reader) -> None:
        self._kind, self._reader = kind, reader
        readers = list(walk(reader))
        self._records = [one for one in readers if isinstance(one, Record)]
        self._has_dict = any(isinstance(one, Dict) for one in readers)
        self._needs_converting = any(isinstance(one, Record | Constrained) for one in readers)
        self._keys_met = -1
        self.decoders: list[Decode] = []
        self.catch_up()

    def catch_up(self) -> None:
        """Make the decoders again if the readers have met new keys, of which they remember only so many."""
        if (keys_met := sum([len(record.seen) for record in self._records])) == self._keys_met:
            return
        self._keys_met = keys_met
        spellings = [{record: _keys(record, style) for record in self._records} for style in _STYLES]
        distinct = [one for n, one in enumerate(spellings) if one not in spellings[:n]]
        try:
            msgspec.json.Decoder(self._kind)
            twins = [_Twins(spelling).root(self._reader) for spelling in distinct]
            self.decoders = [self._decoder(twin) for twin in twins if twin is not None]
        except (TypeError, ValueError, NameError):  # a type that only the readers can read
            self.decoders = []

    def _decoder(self, twin: Any) -> Decode:
        decode, convert, kind = msgspec.json.Decoder(twin).decode, msgspec.convert, self._kind
        has_dict, needs_converting = self._has_dict, self._needs_converting
        is_typed_dict = isinstance(self._reader, Record) and self._reader.cls is dict

        def read(body: bytes) -> Any:
            if has_dict and b"$" in body and _DOTNET_KEY.search(body):
                raise Refused("a dict may hold keys of .NET's own")
            value = decode(body)
            if is_typed_dict:
                value = {
                    name: item for name, item in msgspec.structs.asdict(value).items() if item is not UNSET
                }
            return convert(value, kind, from_attributes=True) if needs_converting else value

        return read


def _keys(record: Record, style: Style) -> dict[str, Field | None]:
    """One key for each field, and the keys to skip."""
    seen = {key: field for key, field in record.seen.copy().items() if _PLAIN_KEY.fullmatch(key)}
    keys: dict[str, Field | None] = {}
    for field in record.fields:
        met = sorted((key for key in seen if seen[key] is field), key=lambda key: key != field.key)
        keys[next((key for key in met if style(key, field)), met[0] if met else field.key)] = field
    if not record.forbid_unknown:
        keys |= {key: None for key in seen if seen[key] is None and key not in _NEVER_SKIPPED}
    return keys


class _Twins:
    """Gives the type to decode into, or None where only the reader will do."""

    def __init__(self, spelling: dict[Record, dict[str, Field | None]]) -> None:
        self._spelling = spelling
        self._twins: dict[Record, Any] = {}

    def root(self, reader: Reader) -> Any:
        return self._struct(reader) if type(reader) is Record and reader.cls is dict else self._type(reader)

    def _type(self, reader: Reader) -> Any:
        if isinstance(reader, Constrained):  # converting checks the constraints
            return self._type(reader.inner)
        if isinstance(reader, Record):
            if reader not in self._twins:
                self._twins[reader] = None  # where it contains itself
                if reader.positional:
                    self._twins[reader] = self._generic(tuple, reader)
                elif reader.cls is not dict:  # msgspec converts only a dict to a TypedDict
                    self._twins[reader] = self._struct(reader)
            return self._twins[reader]
        if isinstance(reader, Array):
            return (
                self._generic(tuple, reader, ...)
                if reader.cls is tuple
                else self._generic(reader.cls, reader)
            )
        if isinstance(reader, Union):
            return self._generic(typing.Union, reader, *([None] if reader.optional else []))
        if isinstance(reader, Tuple | Dict):
            return self._generic(tuple if isinstance(reader, Tuple) else dict, reader)
        return reader.strict_type

    def _generic(self, origin: Any, reader: Reader, *more: Any) -> Any:
        args = [self._type(part) for part in reader.parts()]
        return None if None in args else origin[*args, *more]

    def _struct(self, record: Record) -> Any:
        fields: list[Any] = []
        deferred: list[Field] = []
        options: dict[str, Any] = {"namespace": {}}
        for key, field in self._spelling[record].items():
            if field is None:
                fields.append((f"_skipped_{len(fields)}", Raw, msgspec.field(name=key, default=UNSET)))
            elif field is record.tag:
                tag = record.cls.__struct_config__.tag  # type: ignore[attr-defined]
                options |= {"tag": tag, "tag_field": self._tag_key(field)}
                options["namespace"][field.key] = tag  # where converting looks for it
            else:
                if (kind := self._type(field.reader)) is None:
                    kind = Raw
                    deferred.append(field)
                default = {} if field.required else {"default_factory": field.default or _unset}
                fields.append((field.name, kind, msgspec.field(name=key, **default)))
        if deferred:
            options["namespace"]["__post_init__"] = _reading(deferred)
        return msgspec.defstruct(
            "Twin", fields, kw_only=True, eq=False, forbid_unknown_fields=True, **options
        )

    def _tag_key(self, tag: Field) -> str:
        """The members of a union must agree on it, though some have not been met."""
        met = (
            key
            for keys in self._spelling.values()
            for key, field in keys.items()
            if field and field.key == tag.key
        )
        return next((key for key in met if key != tag.key), tag.key)


def _unset() -> Any:
    return UNSET


def _reading(fields: list[Field]) -> Callable[[Any], None]:
    readers = [(field.name, field.reader.read) for field in fields]

    def read_deferred(twin: Any) -> None:
        for name, read in readers:
            if type(raw := getattr(twin, name)) is Raw:
                setattr(twin, name, read(parse(raw)))

    return read_deferred

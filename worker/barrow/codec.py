"""Typed messages to bytes and back."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec

from barrow.errors import BadMessage
from barrow.spelling import fold, members_of, speller_for

M = TypeVar("M")

MAX_MESSAGE_BYTES = 4 * 1024 * 1024
_TOO_LARGE = f"the message is larger than the limit of {MAX_MESSAGE_BYTES // 1024 // 1024} MiB"

_encode = msgspec.json.Encoder().encode


class Codec(Generic[M]):
    """Reads JSON as other languages write it, and writes it plainly. `Codec(bytes)` leaves bodies alone."""

    def __init__(self, kind: type[M]) -> None:
        self.type: Any = kind
        self._respell = speller_for(kind)
        self._decode = msgspec.json.Decoder(kind, strict=False).decode

    def decode(self, body: bytes) -> M:
        if len(body) > MAX_MESSAGE_BYTES:
            raise BadMessage(_TOO_LARGE)
        if self.type is bytes:
            return body  # type: ignore[return-value]
        try:
            return self._decode(self._respell(body.removeprefix(BOM_UTF8)))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadMessage(_explain(error, body)) from None

    def convert(self, values: Mapping[str, object]) -> M:
        """Read what was already parsed, such as a query string or a TOML file, by the same rules."""
        return self.decode(_encode(dict(values)))

    def encode(self, message: M) -> bytes:
        return checked_size(message if self.type is bytes else _encode(message))  # type: ignore[arg-type]

    def has_field(self, name: str) -> bool:
        return name in getattr(self.type, "__struct_fields__", ())

    def rewrite(self, body: bytes, message: Any, changes: Mapping[str, object]) -> bytes:
        """`body` with the message's fields in place of its own. Fields unknown to the type stay exact."""
        ours = members_of(_encode(msgspec.structs.replace(message, **changes)))
        replaced = set(map(fold, ours))
        theirs = members_of(body.removeprefix(BOM_UTF8))
        return _encode(ours | {key: value for key, value in theirs.items() if fold(key) not in replaced})


def checked_size(body: bytes) -> bytes:
    if len(body) > MAX_MESSAGE_BYTES:
        raise BadMessage(_TOO_LARGE)
    return body


def _explain(error: Exception, body: bytes) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    try:
        body.decode()
    except UnicodeDecodeError as problem:
        return f"not JSON: byte {problem.start} is not UTF-8"
    if not isinstance(error, msgspec.ValidationError):
        return f"not JSON: {error}"
    if str(error).startswith("Expected `object`") and " - at " not in str(error):
        return f"not an object: {error}"
    return str(error)

"""Readers for what is inside a Pydantic type. What they give goes to Pydantic as JSON."""

import json
import math
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace
from typing import Any, ClassVar, NoReturn

from msgspec import Raw

from barrow.codec import scalars
from barrow.codec.containers import Union
from barrow.codec.reader import Ambiguous, Reader, Refused, Wrapper, is_blank
from barrow.codec.records import Record
from barrow.codec.syntax import parse
from barrow.codec.times import DateTime


class AsSent(Reader):
    """Left to Pydantic."""

    name = "any"

    def read(self, value: Any) -> Any:
        return value

    def rank(self, value: Any) -> int:
        return 0


class AnyJson(AsSent):
    def read(self, value: Any) -> Any:
        scalars.Anything().read(value)  # for its refusals
        return value


class Strict(Wrapper):
    """The model asks for no leniency, so Pydantic sees what was sent."""

    def read(self, value: Any) -> Any:
        self.inner.read(value)
        return value


class JsonFloat(scalars.Float):
    def read(self, value: Any) -> Any:
        number = super().read(value)
        return number if math.isfinite(number) else Raw(json.dumps(number))


class JsonDateTime(DateTime):
    def read(self, value: Any) -> datetime:
        """Before standard time a zone's offset had seconds, and Pydantic reads none."""
        moment = super().read(value)
        if (offset := moment.utcoffset()) and (seconds := -offset % timedelta(minutes=1)):
            return (moment + seconds).replace(tzinfo=timezone(offset + seconds))
        return moment


class TextBytes(Reader):
    """Pydantic's `bytes`, which it takes from the text itself."""

    name = "bytes"
    ranks: ClassVar = {str: 0}

    def read(self, value: Any) -> Any:
        return "" if value is None else scalars.Str().read(value)


class Fields(Record):
    """Gives a dict. Pydantic judges the keys that are unknown or missing."""

    wants_unknown = False

    def keep_unknown(self, values: dict[str, Any], key: str, value: Any) -> None:
        if self.wants_unknown and key != "$id":
            values[key] = value

    def finish(self, values: dict[str, Any]) -> Any:
        return values


class Choices(Union):
    """Where a member needs no change to the value, the choice is Pydantic's."""

    def pick(self, results: list[Any], value: Any) -> Any:
        if scalars.dumped(value) in map(scalars.dumped, results):
            return value
        return super().pick([parse(scalars.dumped(result)) for result in results], value)


class Forgiving(Wrapper):
    """Under a validator of the model's, a form that we do not know may be one that it converts."""

    def __init__(self, inner: Reader, *, blanks_too: bool = False) -> None:
        super().__init__(inner)
        self._blanks_too = blanks_too  # a blank that is refused becomes the field's default

    def read(self, value: Any) -> Any:
        try:
            return self.inner.read(value)
        except Refused as error:
            if isinstance(error, Ambiguous) or type(value) is bool or error.path:
                raise
            if is_blank(value) and not self._blanks_too:
                raise
            return value


class Prevalidated(Forgiving):
    """A `before` or `wrap` validator gets a number or a string as it was sent, if it converts it."""

    def __init__(self, inner: Reader, schema: Mapping[str, Any]) -> None:
        super().__init__(inner)
        self._validator = schema["function"]["function"]
        self._more: list[object] = [_stop] if schema["type"] == "function-wrap" else []
        if schema["function"]["type"] == "with-info":
            self._more.append(SimpleNamespace(config={}, context=None, data={}, field_name=None, mode="json"))

    def read(self, value: Any) -> Any:
        return value if type(value) not in (dict, list) and self._converts(value) else super().read(value)

    def _converts(self, value: Any) -> bool:
        sent = scalars.Anything().read(value)
        try:
            result = self._validator(sent, *self._more)
        except _PassedOn as passed:
            result = passed.args[0]
        except Exception:  # Pydantic will call it again, properly, and report that
            return True
        return type(result) is not type(sent) or str(result).strip() != str(sent).strip()


class _PassedOn(BaseException):
    """Ends a `wrap` validator at the moment it calls its handler."""


def _stop(value: Any) -> NoReturn:
    raise _PassedOn(value)

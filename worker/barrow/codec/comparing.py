"""Whether a message reads back as it was given."""

import dataclasses
import math
from collections.abc import Mapping, Sequence, Set
from datetime import datetime
from typing import Any

from barrow.codec.reader import Refused, shown
from barrow.codec.syntax import fold
from barrow.config import setting


def check_same(given: Any, read: Any) -> None:
    """Raises `Refused`. A tuple may read back as a list, or a UUID as its text, but no value may change."""
    if given is read or (type(given) is type(read) and given == read):
        return
    if (fields := _fields(read)) is not None and (own := _fields(given)) is not None:
        if _is_model(given) and _is_model(read) and not isinstance(given, type(read)):
            raise Refused(f"{type(given).__name__} would be read back as {type(read).__name__}")
        if isinstance(given, Mapping) and isinstance(read, Mapping):
            own = {key if key in fields else str(key): item for key, item in own.items()}
        elif isinstance(given, Mapping):
            names = {fold(name): name for name in fields}
            own = {names.get(fold(str(key))): item for key, item in own.items() if item is not None}
        pairs = [(f".{name}", own[name], fields[name]) for name in own if name in fields]
    elif isinstance(given, list | tuple) and isinstance(read, list | tuple) and len(given) == len(read):
        pairs = [(f"[{n}]", *pair) for n, pair in enumerate(zip(given, read, strict=True))]
    elif isinstance(given, Set) and isinstance(read, Set | list) and len(given) == len(read):
        pairs = [("[]", item, None) for item in given if isinstance(item, float) and item not in read]
    elif _is_lost(given, read):
        raise Refused(f"{shown(given)} would be read back as {shown(read)}")
    else:
        return
    for step, part, read_part in pairs:
        try:
            check_same(part, read_part)
        except Refused as error:
            raise error.at(step) from None


def _is_lost(given: Any, read: Any) -> bool:
    if isinstance(given, datetime) and isinstance(read, datetime):
        return bool(_aware(given) - _aware(read))  # `==` is false for any time in a repeated hour
    if isinstance(given, float) and not math.isfinite(given):
        return repr(given) != repr(read)
    if given is None or read is None or hasattr(given, "get_secret_value"):
        return bool(given != read)
    return type(given) is type(read) and given == given  # a Decimal's NaN equals nothing


def _is_model(value: Any) -> bool:
    """Only Pydantic's unions have no tags, and so can read one class as another."""
    return hasattr(value, "__pydantic_validator__")


def _aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=setting("time_zone"))


def field_names(cls: Any) -> Sequence[str]:
    """The attributes of a Struct, a named tuple, a dataclass, an attrs class or a Pydantic model."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if hasattr(cls, "__attrs_attrs__"):
        return [field.name for field in cls.__attrs_attrs__]
    for listing in "__struct_fields__", "_fields", "model_fields":
        if hasattr(cls, listing):
            return list(getattr(cls, listing))
    return []


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) or not (names := field_names(type(value))):
        return None
    return {name: getattr(value, name) for name in names}

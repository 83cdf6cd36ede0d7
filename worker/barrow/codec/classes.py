"""The fields of Structs, dataclasses, attrs classes, named tuples and TypedDicts, and how each is made."""

import dataclasses
import inspect
import sys
import typing
from functools import partial
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from barrow.codec.reader import Reader
from barrow.codec.records import Field, Record
from barrow.codec.scalars import Choice

_NONE: Any = msgspec.NODEFAULT


def record_for(cls: Any) -> tuple[Record, list[Field]]:
    """The fields have no readers yet. Raises TypeError for any other class."""
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
        return Record(dict, dict), _typed_dict_fields(cls)
    record = Record(cls, lambda values: cls(**values))
    if issubclass(cls, msgspec.Struct):
        config, fields = cls.__struct_config__, _struct_fields(cls)
        record.positional, record.forbid_unknown = config.array_like, config.forbid_unknown_fields
        record.takes_fields_in_order = cls.__match_args__ == cls.__struct_fields__
        if config.tag_field:
            record.tag = Field(config.tag_field, config.tag_field, Choice([config.tag]), config.array_like)
    elif issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        fields = [_field(name, cls._field_defaults.get(name, _NONE)) for name in cls._fields]
        record.positional = record.forbid_unknown = True
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__"):
        fields = _class_fields(cls)
        record.takes_fields_in_order = _takes_in_order(cls, fields)
        if not record.takes_fields_in_order:
            record.build = partial(_instance, cls, fields)
    else:
        raise TypeError(f"JSON cannot be read as {cls.__qualname__}")
    return record, fields


def hints_of(cls: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    """The class's annotations, with its type parameters and those of its bases filled in."""
    known = dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))
    for base in cls.__mro__:
        for generic in vars(base).get("__orig_bases__", ()):
            parameters = getattr(get_origin(generic), "__parameters__", ())
            for parameter, arg in zip(parameters, get_args(generic), strict=False):
                known.setdefault(parameter, _filled(arg, known))
    return {
        name: _filled(hint, known) for name, hint in typing.get_type_hints(cls, include_extras=True).items()
    }


def _filled(hint: Any, known: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return known.get(hint, hint)
    parameters = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(known.get(parameter, parameter) for parameter in parameters)] if parameters else hint


def _field(name: str, default: Any = _NONE, factory: Any = _NONE, key: str | None = None) -> Field:
    if factory is _NONE:
        factory = None if default is _NONE else lambda: default
    return Field(name, key or name, Reader(), factory is None, factory)


def _struct_fields(cls: Any) -> list[Field]:
    fields = msgspec.structs.fields(cls)
    return [_field(field.name, field.default, field.default_factory, field.encode_name) for field in fields]


def _typed_dict_fields(cls: Any) -> list[Field]:
    fields = []
    for name, hint in typing.get_type_hints(cls, include_extras=True).items():
        # `__required_keys__` does not see a qualifier in a postponed annotation.
        qualifier = getattr(get_origin(hint), "_name", None)
        required = qualifier == "Required" or (qualifier != "NotRequired" and name in cls.__required_keys__)
        fields.append(Field(name, name, Reader(), required))
    return fields


def _class_fields(cls: Any) -> list[Field]:
    if dataclasses.is_dataclass(cls):
        return [
            _field(one.name, _given(one.default), _given(one.default_factory))
            for one in dataclasses.fields(cls)
        ]
    attr = sys.modules["attr"]
    fields = []
    for one in attr.fields(cls):
        if isinstance(one.default, attr.Factory):
            fields.append(_field(one.name, factory=one.default.factory))
        else:
            fields.append(_field(one.name, _NONE if one.default is attr.NOTHING else one.default))
    return fields


def _given(default: Any) -> Any:
    return _NONE if default is dataclasses.MISSING else default


def _takes_in_order(cls: Any, fields: list[Field]) -> bool:
    """Whether calling the class with its fields' values only stores and checks them."""
    if any(one.converter for one in getattr(cls, "__attrs_attrs__", ())):
        return False
    names = tuple(field.name for field in fields)
    parameters = inspect.signature(cls).parameters.values()
    return names == tuple(one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD)


def _instance(cls: Any, fields: list[Field], values: dict[str, Any]) -> Any:
    """An instance that has passed the class's checks, made without its `__init__`."""
    instance = object.__new__(cls)
    for field in fields:
        value = field.default() if field.default and field.name not in values else values[field.name]
        object.__setattr__(instance, field.name, value)
    if hasattr(cls, "__attrs_attrs__"):
        sys.modules["attr"].validate(instance)
    for hook in ("__post_init__", "__attrs_post_init__"):
        if hasattr(cls, hook):
            getattr(instance, hook)()
    return instance

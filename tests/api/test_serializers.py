"""What real serializers wrote, read into the type that a user would declare, with msgspec and with Pydantic.

The messages, and the programs that wrote them, are in fixtures/serializers.
"""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import IntEnum, IntFlag, StrEnum
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

import barrow
from barrow import BadMessage, Codec

FIXTURES = Path(__file__).parents[1] / "fixtures" / "serializers"
BODIES = {
    (path.parent.name, name.decode()): body
    for path in FIXTURES.glob("*/cases.tsv")
    for name, body in (line.split(b"\t") for line in path.read_bytes().splitlines())
}
ZONE = ZoneInfo("Asia/Shanghai")  # the producers' zone, and the worker's


class Status(IntEnum):
    PENDING = 0
    PAID = 1
    PARTLY_REFUNDED = 2


class NamedStatus(StrEnum):
    PENDING = "pending"
    PAID = "paid"
    PARTLY_REFUNDED = "partly_refunded"


class Access(IntFlag):
    READ = 1
    WRITE = 2


@dataclass
class Refused:
    cause: str  # a pattern


def struct_event(tag_field):
    class Paid(msgspec.Struct, tag="paid", tag_field=tag_field):
        order_id: int = 0

    class Refunded(msgspec.Struct, tag="refunded", tag_field=tag_field):
        refund_id: int = 0

    return Paid | Refunded


def model_event(tag_field):
    class Paid(pydantic.BaseModel):
        type: Literal["paid"] = pydantic.Field(alias=tag_field, exclude=True)
        order_id: int = 0

    class Refunded(pydantic.BaseModel):
        type: Literal["refunded"] = pydantic.Field(alias=tag_field, exclude=True)
        refund_id: int = 0

    return Annotated[Paid | Refunded, pydantic.Field(discriminator="type")]


MSGSPEC = SimpleNamespace(name="msgspec", Record=msgspec.Struct, Bytes=bytes, event=struct_event)
PYDANTIC = SimpleNamespace(
    name="pydantic", Record=pydantic.BaseModel, Bytes=pydantic.Base64Bytes, event=model_event
)

# What the programs meant.
MOMENT = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
DAY = date(2026, 3, 1)
SPAN = timedelta(days=1, hours=2, minutes=3, seconds=4.5)
TEA = {"sku": "tea", "quantity": 2, "unit_price": Decimal("19.90")}
CUP = {"sku": "cup", "quantity": 1, "unit_price": Decimal(5)}
ORDER = {
    "order_id": 1001,
    "customer": {"user_id": 7, "email": None},
    "items": [TEA, CUP],
    "labels": {"Gift_Wrap": "yes"},
    "status": Status.PAID,
    "placed_at": MOMENT,
}
BLANK_ORDER = {
    "order_id": 0,
    "customer": {"user_id": 0, "email": None},
    "items": [],
    "labels": {},
    "status": Status.PENDING,
}
REFUND = {"refund_id": 2}
INT_KEYS = {1: "a", -20: "b"}
INT64 = 9223372036854775807
LONG_DECIMAL = Decimal("1234567890.123456789012345678")
ID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
BYTES = b"\x00\xfb\xffhi"
HTML = "<a href='x'>茶 & 😀</a>"
HALF_EMOJI = "Hi \N{REPLACEMENT CHARACTER}"  # a lone surrogate could not be stored or sent on

NO_UNIT = Refused("unit")
DAY_OR_MONTH_FIRST = Refused("ISO 8601|RFC ?3339|YYYY")  # the error names the forms that are read


def cases(library):
    """For each language and case: the message's type, and its fields or its refusal."""

    class Item(library.Record):
        # With defaults, a key that is not matched gives a wrong value rather than an error.
        sku: str = ""
        quantity: int = 0
        unit_price: Decimal = Decimal(0)

    class Customer(library.Record):
        user_id: int
        email: str | None = None

    class Order(library.Record):
        order_id: int
        customer: Customer
        items: list[Item]
        labels: dict[str, str]
        status: Status
        placed_at: datetime

    class Quoted(library.Record):
        id: int
        ratio: float
        active: bool

    class Options(library.Record):
        value: int | None = None

    def value(kind, expected):
        class Message(library.Record):
            value: kind

        return Message, expected if isinstance(expected, Refused) else {"value": expected}

    go = {
        "order": (Order, ORDER),
        "order-zero": (Order, BLANK_ORDER | {"placed_at": datetime(1, 1, 1, tzinfo=UTC)}),
        "order-twice": (Order, ORDER),
        "string-option": (Quoted, {"id": INT64, "ratio": 0.5, "active": True}),
        "nil-payload": (Options, {"value": None}),
        "item-twice": value(Item, TEA),
        "item-raw-message": value(Item, TEA),
        "tagged": value(library.event("type"), REFUND),
        "nil-slice": value(list[str], []),
        "nil-map": value(dict[str, int], {}),
        "nil-pointer": value(Item | None, None),
        "nil-slice-in-map": value(dict[str, list[int]], {"a": [], "b": [1]}),
        "nil-bytes": value(library.Bytes, b""),
        "int-keys": value(dict[int, str], INT_KEYS),
        "time-offset": value(datetime, MOMENT),
        "time-nanoseconds": value(datetime, MOMENT.replace(microsecond=123456)),
        "time-end-of-day": value(datetime, datetime(2026, 3, 1, 23, 59, 59, 999999, UTC)),
        "time-zero": value(datetime, datetime(1, 1, 1, tzinfo=UTC)),
        "time-layout": value(datetime, MOMENT),
        "epoch-seconds": value(datetime, MOMENT),
        "epoch-milliseconds": value(datetime, MOMENT),
        "epoch-nanoseconds": value(datetime, NO_UNIT),
        "date-as-midnight": value(date, DAY),
        "duration": value(timedelta, NO_UNIT),
        "duration-negative": value(timedelta, NO_UNIT),
        "duration-zero": value(timedelta, timedelta(0)),
        "duration-seconds": value(timedelta, timedelta(seconds=1.5)),
        "duration-string": value(timedelta, timedelta(minutes=90)),
        "uint64": value(int, 18446744073709551615),
        "big-int": value(int, 2**70),
        "large-float": value(float, 1e21),
        "bytes": value(library.Bytes, BYTES),
        "html": value(str, HTML),
        "half-emoji": value(str, HALF_EMOJI),
    }
    dotnet = {
        "order": (Order, ORDER),
        "order-web": (Order, ORDER),
        "order-defaults": (Order, BLANK_ORDER | {"placed_at": datetime(1, 1, 1, tzinfo=ZONE)}),
        "order-twice": (Order, ORDER),
        "order-preserve": (Order, ORDER),
        "preserve-one-item": value(Item, TEA),
        "preserve-same-item-twice": value(list[Item], Refused(r"\$ref")),
        "tagged": value(library.event("$type"), REFUND),
        "int-keys": value(dict[int, str], INT_KEYS),
        "enum-keys": value(dict[Status, int], {Status.PAID: 3}),
        "time-offset": value(datetime, MOMENT),
        "time-local": value(datetime, MOMENT),
        "time-unspecified": value(datetime, MOMENT),
        "time-ticks": value(datetime, MOMENT.replace(microsecond=123456)),
        "time-max": value(datetime, datetime.max.replace(tzinfo=ZONE)),
        "time-text-zh-cn": value(datetime, MOMENT),
        "time-text-en-gb": value(datetime, DAY_OR_MONTH_FIRST),
        "epoch-milliseconds": value(datetime, MOMENT),
        "date": value(date, DAY),
        "date-as-midnight": value(date, DAY),
        "time-of-day": value(time, time(12, 30)),
        "span": value(timedelta, timedelta(minutes=5)),
        "span-days": value(timedelta, SPAN),
        "span-negative": value(timedelta, -SPAN),
        "span-iso": value(timedelta, SPAN),
        "decimal": value(Decimal, LONG_DECIMAL),
        "int64": value(int, INT64),
        "int64-quoted": value(int, INT64),
        "enum-number": value(Status, Status.PARTLY_REFUNDED),
        "enum-name": value(NamedStatus, NamedStatus.PARTLY_REFUNDED),
        "flags-number": value(Access, Access.READ | Access.WRITE),
        "flags-names": value(Access, Access.READ | Access.WRITE),
        "uuid": value(UUID, ID),
        "bytes": value(library.Bytes, BYTES),
        "nan": value(float, math.nan),
        "html": value(str, HTML),
        "half-emoji": value(str, HALF_EMOJI),
        "newtonsoft-order": (Order, ORDER),
        "newtonsoft-order-type-names": (Order, ORDER),
        "newtonsoft-microsoft-date": value(datetime, MOMENT),
        "newtonsoft-whole-decimal": value(int, 9007199254740993),
        "newtonsoft-infinity": value(float, -math.inf),
        "contract-time-utc": value(datetime, MOMENT),
        "contract-time-local": value(datetime, MOMENT),
        "contract-time-before-1970": value(datetime, datetime(1960, 1, 1, tzinfo=UTC)),
        "contract-span-negative": value(timedelta, -SPAN),
        "contract-dictionary": value(dict[str, int], {"a": 1}),
    }
    java = {
        "order": (Order, ORDER),
        "order-snake-case-iso": (Order, ORDER),
        "order-twice": (Order, ORDER),
        "tagged": value(library.event("type"), REFUND),
        "null-list": value(list[Item], []),
        "int-keys": value(dict[int, str], INT_KEYS),
        "epoch-milliseconds": value(datetime, MOMENT.replace(microsecond=123000)),
        "epoch-milliseconds-1985": value(datetime, NO_UNIT),
        "instant-nanoseconds": value(datetime, MOMENT.replace(microsecond=123456)),
        "zoned-utc": value(datetime, MOMENT),
        "zoned-region": value(datetime, MOMENT.replace(second=15)),
        "offset-no-seconds": value(datetime, MOMENT),
        "local-no-seconds": value(datetime, MOMENT),
        "sql-timestamp": value(datetime, MOMENT),
        "date": value(date, DAY),
        "sql-date": value(date, DAY),
        "time-of-day": value(time, time(12, 30)),
        "duration": value(timedelta, SPAN),
        "duration-negative": value(timedelta, timedelta(minutes=-90)),
        "period-month": value(timedelta, Refused("month|duration")),
        "joda-date": value(date, DAY),
        "joda-duration": value(timedelta, NO_UNIT),
        "decimal": value(Decimal, LONG_DECIMAL),
        "decimal-exponent": value(Decimal, Decimal(100)),
        "int64": value(int, INT64),
        "whole-double": value(int, 12345678),
        "enum-name": value(NamedStatus, NamedStatus.PARTLY_REFUNDED),
        "uuid": value(UUID, ID),
        "bytes": value(library.Bytes, BYTES),
        "nan": value(float, math.nan),
        "gson-order-iso": (Order, ORDER),
        "gson-time": value(datetime, MOMENT),
        "gson-null": (Options, {"value": None}),
        "gson-int-through-map": value(int, 7),
        "gson-bytes": value(library.Bytes, BYTES),
        "gson-infinity": value(float, -math.inf),
        "gson-html": value(str, HTML),
    }
    php = {
        "order": (Order, ORDER),
        "order-numeric-strings": (Order, ORDER),
        "order-force-object": (Order, ORDER),
        "order-twice": (Order, ORDER),
        "empty-payload": (Options, {"value": None}),
        "item-twice": value(Item, TEA),
        "tagged": value(library.event("type"), REFUND),
        "empty-map": value(dict[str, str], {}),
        "int-keys": value(dict[int, str], INT_KEYS),
        "int-keys-from-zero": value(dict[int, str], {0: "a", 1: "b"}),
        "filtered-list": value(list[str], ["a", "c"]),
        "sorted-list": value(list[str], ["a", "b", "c"]),
        "numeric-check": value(str, "42"),
        "bool-from-database": value(bool, True),
        "datetime-region": value(datetime, MOMENT),
        "datetime-offset": value(datetime, MOMENT),
        "datetime-z": value(datetime, MOMENT),
        "time-local": value(datetime, MOMENT),
        "time-iso8601": value(datetime, MOMENT),
        "time-compact": value(datetime, MOMENT),
        "epoch-seconds": value(datetime, MOMENT),
        "epoch-fraction": value(datetime, MOMENT.replace(microsecond=250000)),
        "date-slashes": value(date, DAY),
        "date-day-first": value(date, DAY_OR_MONTH_FIRST),
        "decimal": value(Decimal, Decimal("1234.50")),
        "decimal-grouped": value(Decimal, Refused("(?i)decimal")),  # the comma may be a decimal point
        "int64": value(int, INT64),
        "bytes": value(library.Bytes, BYTES),
        "html": value(str, HTML),
        "half-emoji": value(str, HALF_EMOJI),
    }
    node = {
        "order": (Order, ORDER),
        "order-twice": (Order, ORDER),
        "order-with-half-emoji": (Order, ORDER),
        "tagged": value(library.event("type"), REFUND),
        "one-or-many": value(Item | list[Item], TEA),
        "pair": value(tuple[Item, Item], (TEA, CUP)),
        "int-keys": value(dict[int, str], INT_KEYS),
        "undefined-in-list": value(list[int | None], [1, None]),
        "time-string": value(datetime, MOMENT),
        "time-utc-string": value(datetime, MOMENT),
        "time-invalid": value(datetime, Refused("datetime")),
        "epoch-milliseconds": value(datetime, MOMENT.replace(microsecond=123000)),
        "epoch-milliseconds-quoted": value(datetime, MOMENT),
        "epoch-fraction": value(datetime, MOMENT.replace(microsecond=250000)),
        "date-as-utc-midnight": value(date, DAY),
        "date-as-local-midnight": value(date, Refused("date")),  # 28 February as written, 1 March in ZONE
        "duration-milliseconds": value(timedelta, NO_UNIT),
        "decimal": value(Decimal, Decimal("19.90")),
        "float-sum": value(float, 0.30000000000000004),
        "bigint": value(int, INT64),
        "buffer": value(library.Bytes, BYTES),
        "nan": value(float, Refused("float|number")),  # written as null, as are both infinities
        "half-emoji": value(str, HALF_EMOJI),
    }
    python = {
        "order": (Order, ORDER),
        "order-twice": (Order, ORDER),
        "order-with-nan": (Order, ORDER),
        "int-keys": value(dict[int, str], INT_KEYS),
        "time-local": value(datetime, MOMENT.replace(microsecond=123456)),
        "epoch-fraction": value(datetime, MOMENT.replace(microsecond=250000)),
        "date": value(date, DAY),
        "duration": value(timedelta, timedelta(minutes=5)),
        "duration-days": value(timedelta, SPAN),
        "duration-negative": value(timedelta, timedelta(minutes=-5)),
        "duration-seconds": value(timedelta, SPAN),
        "big-int": value(int, 2**70),
        "uuid": value(UUID, ID),
        "uuid-hex": value(UUID, ID),
        "nan": value(float, math.nan),
        "infinity": value(float, -math.inf),
        "nan-beside-its-name": value(dict[str, float], {"NaN": math.nan}),
        "half-emoji": value(str, HALF_EMOJI),
        "pydantic-time": value(datetime, MOMENT),
        "pydantic-duration-negative": value(timedelta, -SPAN),
        "pydantic-duration-400-days": value(timedelta, timedelta(days=400)),
        "pydantic-decimal": value(Decimal, LONG_DECIMAL),
    }
    return {"go": go, "dotnet": dotnet, "java": java, "php": php, "node": node, "python": python}


def parameters(*, refused):
    return [
        pytest.param(BODIES[language, name], kind, expected, id=f"{language}-{name}-{library.name}")
        for library in (MSGSPEC, PYDANTIC)
        for language, named in cases(library).items()
        for name, (kind, expected) in named.items()
        if isinstance(expected, Refused) == refused
    ]


def typed(value):
    """Records as dicts, and each value beside its type, so that 1 differs from 1.0 and NaN equals NaN."""
    match value:
        case msgspec.Struct():
            return typed(msgspec.structs.asdict(value))
        case pydantic.BaseModel():
            return typed({name: item for name, item in value if not type(value).model_fields[name].exclude})
        case dict():
            return {typed(key): typed(item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map(typed, value))
        case float():
            return float, repr(value)
    return type(value), value


@pytest.fixture(autouse=True)
def in_the_producers_zone(monkeypatch):
    monkeypatch.setenv("BARROW_TIME_ZONE", ZONE.key)


@pytest.mark.parametrize(("body", "kind", "expected"), parameters(refused=False))
def test_a_message_is_read_as_its_producer_meant_it(body, kind, expected):
    assert typed(Codec(kind).decode(body)) == typed(expected)


@pytest.mark.parametrize(("body", "kind", "refusal"), parameters(refused=True))
def test_a_message_whose_meaning_is_unclear_is_refused_with_the_cause(body, kind, refusal):
    with pytest.raises(BadMessage, match=refusal.cause):
        Codec(kind).decode(body)


@pytest.mark.parametrize("library", [MSGSPEC, PYDANTIC], ids=lambda library: library.name)
@pytest.mark.parametrize(
    ("language", "name", "unit", "expected"),
    [
        ("go", "epoch-nanoseconds", "ns", MOMENT),
        ("go", "duration", "ns", timedelta(seconds=5)),
        ("go", "duration-negative", "ns", timedelta(seconds=-5)),
        ("java", "epoch-milliseconds-1985", "ms", datetime(1985, 6, 15, tzinfo=UTC)),
        ("java", "joda-duration", "ms", timedelta(hours=1)),
        ("node", "duration-milliseconds", "ms", timedelta(days=1)),
    ],
)
def test_an_unclear_number_is_read_once_its_field_says_the_unit(library, language, name, unit, expected):
    class Message(library.Record):
        value: Annotated[type(expected), barrow.Unit(unit)]

    assert Codec(Message).decode(BODIES[language, name]).value == expected


def test_every_case_that_a_serializer_wrote_is_read():
    assert {(language, name) for language, named in cases(MSGSPEC).items() for name in named} == set(BODIES)

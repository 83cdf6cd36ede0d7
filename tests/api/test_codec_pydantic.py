"""Pydantic's types are validated by Pydantic, and read by barrow's rules."""

import dataclasses
import json
from collections import defaultdict, deque
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel

from barrow import BadMessage, Codec, Unit

T = TypeVar("T")


def read(kind, value):
    codec, body = Codec(kind), json.dumps(value).encode()
    assert codec.decode(body) == codec.decode(body)
    return codec.decode(body)


@pydantic.dataclasses.dataclass
class Line:
    unit_count: int = Field(gt=0)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    life_count: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    walk_at: datetime | None = None


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Page(BaseModel, Generic[T]):
    the_items: list[T] = []
    next_page: "Page[T] | None" = None


class Mixed(msgspec.Struct):
    lines: dict[str, Line] = {}
    pet: Pet | None = None


@pytest.mark.parametrize(("line", "cause"), [({"UnitCount": -5}, "greater than 0"), ({}, "required")])
def test_a_pydantic_dataclass_is_validated_wherever_it_is(line, cause):
    for kind, value in (Line, line), (list[Line], [line]), (Mixed, {"lines": {"a": line}}):
        with pytest.raises(BadMessage, match=rf"{cause}.* - at `\$.*unit_count`"):
            read(kind, value)


def test_models_are_read_and_written_inside_a_struct():
    sent = {"Lines": {"a": {"UnitCount": "2"}}, "Pet": {"Kind": "dog", "WalkAt": "2026/3/1"}}
    mixed = Mixed({"a": Line(2)}, Dog(walk_at=datetime(2026, 3, 1, tzinfo=UTC)))
    assert read(Mixed, sent) == mixed == read(Mixed, json.loads(Codec(Mixed).encode(mixed)))


def test_generic_recursive_and_root_models_are_read_at_any_depth():
    sent = {"NextPage": {"TheItems": [{"Kind": "cat", "LifeCount": 3}]}}
    assert read(Page[Pet], sent).next_page.the_items == [Cat(life_count=3)]
    assert read(pydantic.RootModel[list[Line]], [{"UnitCount": 2}]).root == [Line(2)]


def test_a_union_without_a_discriminator_goes_by_the_keys():
    assert read(Cat | Dog, {"LifeCount": 3}) == Cat(life_count=3)
    assert read(Cat | Dog, {"WalkAt": 1772368200000}).walk_at == datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
    for walk_at in 5000, "01/03/2026":
        with pytest.raises(BadMessage, match="walk_at"):
            read(Cat | Dog, {"WalkAt": walk_at})


def test_aliases_match_in_any_case_and_are_written():
    @dataclasses.dataclass
    class Address:
        post_code: str = ""

    class User(BaseModel, alias_generator=to_camel):
        id: int = Field(0, alias="user-number")
        home_address: Address

    user = read(User, {"UserNumber": 7, "HomeAddress": {"PostCode": 42}})
    assert Codec(User).encode(user) == b'{"user-number":7,"homeAddress":{"postCode":"42"}}'
    assert read(User, {"id": 1, "homeAddress": {}}).id == 0


def test_an_alias_path_is_followed():
    class User(BaseModel):
        city: str = Field("", validation_alias=pydantic.AliasPath("address", "city"))

    assert read(User, {"Address": {"city": "Oslo"}}).city == "Oslo"


def test_unknown_keys_are_the_models_to_keep_or_refuse():
    class Open(BaseModel, extra="allow"):
        user_id: int

    class Closed(BaseModel, extra="forbid"):
        user_id: int

    assert read(Open, {"UserId": 1, "Other": 1.5}).model_extra == {"Other": 1.5}
    assert read(Closed, {"UserId": 1}).user_id == 1
    with pytest.raises(BadMessage, match="Other"):
        read(Closed, {"UserId": 1, "Other": 2})


def test_a_strict_model_takes_no_quoted_number():
    class Strict(BaseModel, strict=True):
        count: int
        at: tuple[datetime]

    assert read(Strict, {"Count": 1, "At": ["2026-03-01T00:00:00Z"]}).count == 1
    with pytest.raises(BadMessage, match="valid integer"):
        read(Strict, {"Count": "1", "At": ["2026-03-01T00:00:00Z"]})


def test_a_validator_that_converts_a_value_gets_it_as_it_was_sent():
    class Booking(BaseModel):
        day: Annotated[date, pydantic.BeforeValidator(lambda text: datetime.strptime(text, "%d/%m/%Y"))]
        wait: Annotated[timedelta, pydantic.BeforeValidator(lambda ms: timedelta(milliseconds=ms))]
        lines: Annotated[list[Line], pydantic.BeforeValidator(lambda lines: lines or [])]

    booking = read(Booking, {"Day": "01/03/2026", "Wait": 5_000_000, "Lines": [{"UnitCount": 1}]})
    assert (booking.day, booking.wait, booking.lines) == (date(2026, 3, 1), timedelta(0, 5000), [Line(1)])


def test_a_validator_that_passes_a_value_on_lets_no_misreading_through():
    class Task(BaseModel):
        wait: timedelta = timedelta(0)
        at: datetime | None = None
        day: date | None = None

        @pydantic.field_validator("*", mode="before")
        @classmethod
        def strip(cls, value, info):
            return value.strip() if isinstance(value, str) and info.field_name != "password" else value

        @pydantic.model_validator(mode="before")
        @classmethod
        def upgrade(cls, fields):
            return fields | {"day": fields["OldDay"]} if "OldDay" in fields else fields

    task = read(Task, {"At": "202603011230", "Wait": None, "OldDay": "2026-03-01"})
    assert task == Task(at=datetime(2026, 3, 1, 12, 30, tzinfo=UTC), day=date(2026, 3, 1))
    with pytest.raises(BadMessage, match="unit"):
        read(Task, {"Wait": 5_000_000_000})


def test_a_wrap_validator_gets_a_plain_form_and_may_still_catch_an_error():
    def in_utc(value, handler):
        try:
            return handler(value).astimezone(UTC)
        except pydantic.ValidationError:
            return None

    kind = Annotated[datetime, pydantic.WrapValidator(in_utc)]
    assert read(list[kind], ["202603011230", "soon"]) == [datetime(2026, 3, 1, 12, 30, tzinfo=UTC), None]


class Point(NamedTuple):
    x: int
    y: int = 0


@pytest.mark.parametrize(
    ("kind", "sent", "value"),
    [
        (Point, ["1"], Point(1)),
        (deque[int], None, deque()),
        (defaultdict[str, int], [], {}),
        (dict[bool, int], {"true": 1}, {True: 1}),
        (Path, "a/b", Path("a/b")),
        (pydantic.HttpUrl, "https://shop.example/", pydantic.HttpUrl("https://shop.example/")),
        (pydantic.Json[list[int]], "[1]", [1]),
        (pydantic.NaiveDatetime, "2026/3/1", datetime(2026, 3, 1)),
        (pydantic.AwareDatetime, "2026/3/1 0:00Z", datetime(2026, 3, 1, tzinfo=UTC)),
        (datetime | date, "2026-03-01", date(2026, 3, 1)),
        (list[int] | list[str], ["1"], ["1"]),
        (Any, {"A": [1.5]}, {"A": [1.5]}),
        (timedelta, "P1Y35D", timedelta(days=400)),
        (Annotated[timedelta | None, Unit("ns")], 5_000_000_000, timedelta(seconds=5)),
    ],
    ids=str,
)
def test_pydantics_own_types_are_read_and_written(kind, sent, value):
    codec = Codec(pydantic.create_model("Holder", value=kind))
    message = codec.convert({"Value": sent})
    assert message.value == value == codec.decode(codec.encode(message)).value


def test_a_unit_is_written():
    class Timer(BaseModel):
        wait: Annotated[timedelta, Unit("ns"), Field(gt=timedelta(0))]

    assert Codec(Timer).encode(Timer(wait=timedelta(seconds=5))) == b'{"wait":5000000000}'


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pydantic.SecretStr, "hunter2"),
        (float | None, float("inf")),
        (Annotated[int, Field(default=0, exclude=True)], 1),
        (Annotated[int, pydantic.AfterValidator(lambda number: number * 2)], 1),
    ],
)
def test_a_model_that_would_not_be_read_back_the_same_is_not_written(kind, value):
    model = pydantic.create_model("Holder", value=kind)
    with pytest.raises(BadMessage, match=r"read back as .* at `\$\.value`") as refusal:
        Codec(model).encode(model(value=value))
    assert "hunter2" not in str(refusal.value)


def test_a_model_that_cannot_be_read_is_refused_at_once():
    class Unfinished(BaseModel):
        other: "Undefined"  # noqa: F821

    class Foreign(BaseModel, arbitrary_types_allowed=True):
        mixed: Mixed

    for kind in Unfinished, Foreign:
        with pytest.raises(TypeError, match=r"Undefined|Mixed"):
            Codec(kind)


EAST = timezone(timedelta(hours=8))
NOON = datetime(2026, 3, 1, 12)


def holder(kind):
    return pydantic.create_model("Holder", value=kind)


def after(function):
    return Annotated[datetime, pydantic.AfterValidator(function)]


class Slot(NamedTuple):
    at: datetime


@pytest.mark.parametrize(
    ("kind", "sent", "value"),
    [
        (after(lambda at: at if at.tzinfo else at.replace(tzinfo=EAST)), "@", NOON.replace(tzinfo=EAST)),
        (after(lambda at: at.replace(hour=0)), "@", datetime(2026, 3, 1, tzinfo=UTC)),
        (after(lambda at: at.replace(tzinfo=None)), "@Z", NOON),
        (tuple[pydantic.NaiveDatetime, datetime], ["@", "@"], (NOON, NOON.replace(tzinfo=UTC))),
        (dict[datetime, set[datetime]], {"@": ["@"]}, {NOON.replace(tzinfo=UTC): {NOON.replace(tzinfo=UTC)}}),
        (list[Pet], [{"kind": "dog", "WalkAt": "@"}], [Dog(walk_at=NOON.replace(tzinfo=UTC))]),
        (Slot | None, ["@"], Slot(NOON.replace(tzinfo=UTC))),
        (list[bool], ["yes", "on", "No", "off"], [True, True, False, False]),
        (bytes, {"type": "Buffer", "data": [104, 105]}, b"hi"),
    ],
)
def test_a_model_decides_first_what_a_value_means(kind, sent, value):
    sent = json.loads(json.dumps(sent).replace("@", NOON.isoformat()))
    assert read(holder(kind), {"value": sent}).value == value


@pytest.mark.parametrize(
    ("kind", "sent", "cause"),
    [
        (pydantic.AwareDatetime, "2026/3/1", "timezone"),
        (bytes, {"type": "Buffer", "data": [255]}, "Base64Bytes"),
    ],
)
def test_what_a_pydantic_type_cannot_hold_is_refused(kind, sent, cause):
    with pytest.raises(BadMessage, match=cause):
        read(holder(kind), {"value": sent})


def test_a_model_validator_gets_as_sent_what_it_converts_or_uses():
    class Legacy(BaseModel):
        at: datetime
        since: datetime
        until: datetime
        label: str

        @pydantic.model_validator(mode="before")
        @classmethod
        def parse(cls, fields):
            fields["at"] = datetime.strptime(fields["at"], "%Y-%m-%d %H:%M:%S")
            return fields | {"label": fields["since"]}

    legacy = read(Legacy, {"At": "2026-03-01 12:00:00", "Since": "2026-03-01 12:00", "Until": "202603011200"})
    assert legacy.at == legacy.since == legacy.until == NOON.replace(tzinfo=UTC)
    assert legacy.label == "2026-03-01 12:00"


class Patch(BaseModel):
    name: str | None = None
    active: bool = True
    tags: list[str] = []


class Kitten(Cat):
    age: int = 0


class Extra(BaseModel, extra="allow"):
    user_id: int


class Plain(msgspec.Struct):
    text: str = ""
    blob: bytes = b""


def sent_and_read(kind, message):
    return Codec(kind).decode(Codec(kind).encode(message))


def test_a_field_that_was_never_set_arrives_unset_and_a_made_value_as_made():
    class Batch(BaseModel):
        patches: dict[str, list[Patch]] = Field(alias="all")
        at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    batch = Batch(all={"a": [Patch(name="a"), Patch(active=True), Patch()]})
    batch.patches["a"][2].tags.append("x")
    arrived = sent_and_read(Batch, batch)
    assert ["name" in patch.model_fields_set for patch in arrived.patches["a"]] == [True, False, False]
    assert arrived.model_dump() == batch.model_dump()


def test_a_default_that_another_language_would_not_know_is_written():
    assert Codec(Patch).encode(Patch()) == b'{"active":true,"tags":[]}'


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Cat, Kitten(age=1)),
        (Page[Cat], Page[Cat](the_items=[Kitten(age=1)])),
        (Patch, {"nme": "a"}),
        (Patch, []),
        (Plain, {"txt": "a"}),
        (Plain, Plain(text=b"hi")),
        (Plain, Plain(blob="abcd")),
        (dict[str, str], {"$id": "1", "a": "b"}),
    ],
    ids=repr,
)
def test_a_message_that_would_lose_a_part_is_not_written(kind, message):
    with pytest.raises(BadMessage, match="read back"):
        Codec(kind).encode(message)


def test_a_bare_generic_a_raw_dict_and_a_similar_extra_key_are_written():
    assert sent_and_read(Page[Cat], Page(the_items=[Cat(life_count=3)])).the_items == [Cat(life_count=3)]
    cents = holder(Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100), Field(alias="eur")])
    assert sent_and_read(cents, {"eur": 5}).value == 500
    assert sent_and_read(Extra, Extra(user_id=1, UserId=3)).model_dump() == {"user_id": 1, "UserId": 3}

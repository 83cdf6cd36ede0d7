"""Messages as other languages write them."""

import dataclasses
import enum
import json
import re
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, localcontext
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barrow import BadMessage, Codec, Unit
from barrow.pipelines.reports.message import ReportCodec, ReportMessage
from tests.support.manual import ROOT, blocks


@dataclasses.dataclass
class Line:
    unit_price: Decimal
    parts: "list[Line]" = dataclasses.field(default_factory=list)


class Order(msgspec.Struct):
    order_id: int
    lines: list[Line] = []
    by_name: dict[str, Line | None] = {}
    placed_at: datetime | None = None


def test_keys_match_in_any_case_at_any_depth_but_a_dicts_own_keys_stay():
    body = b"""\xef\xbb\xbf{"OrderID": "7", "LINES": [{"unitPrice": 1, "Parts": [{"unit-price": 2}]}],\r
        "byName": {"Some_Name": {"UnitPrice": 0.12345678901234567890}, "none": null}, "Other": 1}\r\n"""
    by_name = {"Some_Name": Line(Decimal("0.12345678901234567890")), "none": None}
    assert Codec(Order).decode(body) == Order(7, [Line(Decimal(1), [Line(Decimal(2))])], by_name)


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-02-24T16:00:00.0000000Z",
        "2026-02-25T00:00:00+0800",
        "2026-02-25t00:00:00",
        "2026/02/25 00:00",
        "2026-02-25",
    ],
)
def test_a_time_is_read_in_any_usual_spelling_and_without_a_zone_is_local(spelling, monkeypatch):
    monkeypatch.setenv("BARROW_TIME_ZONE", "Asia/Shanghai")
    order = Codec(Order).convert({"orderId": 1, "placedAt": spelling})
    assert order.placed_at == datetime(2026, 2, 24, 16, tzinfo=UTC)


def test_the_members_of_a_tagged_union_are_respelled_too():
    class Paid(msgspec.Struct, tag=True):
        order_id: int

    class Refunded(msgspec.Struct, tag=True):
        refund_id: int

    assert Codec(Paid | Refunded).decode(b'{"Type":"Refunded","RefundId":2}') == Refunded(2)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"order_id": 1, "note": "\xff"', "not UTF-8"),
        (b"[1]", "not an object"),
        (b"{}", "order_id"),
        (b'{"order_id": 1, "lines": [{"unit_price": []}]}', r"lines\[0\].unit_price"),
        (b'{"order_id": 1, "placed_at": "soon"}', "placed_at"),
        (b'{"order_id": 1, "x": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_message_is_refused_with_its_cause(body, cause):
    with pytest.raises(BadMessage, match=cause):
        Codec(Order).decode(body)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.binary(max_size=8), st.integers(0, 90))
def test_damage_gives_a_message_or_a_refusal_and_never_another_error(damage, at):
    clean = b'{"OrderId":1,"Lines":[{"UnitPrice":1}],"ByName":{"a":null},"PlacedAt":"0001-01-01T00:00:00"}'
    try:
        assert isinstance(Codec(Order).decode(clean[:at] + damage + clean[at + 1 :]), Order)
    except BadMessage as refusal:
        assert str(refusal)


def test_a_foreign_key_that_looks_like_a_field_neither_replaces_it_nor_is_dropped():
    class Document(msgspec.Struct):
        id: int

    codec = Codec(Document)
    assert codec.decode(b'{"id":1,"ID":3,"_id":2}') == codec.decode(b'{"Id":1,"_id":2}') == Document(1)
    assert codec.rewrite(b'{"Id":1,"_id":2}', Document(5), {}) == b'{"Id":5,"_id":2}'


def read(kind, body):
    """Twice, since a codec reads the keys that it has met in another way."""
    codec = Codec(kind)
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    first, second = codec.decode(body), codec.decode(body)
    assert repr(first) == repr(second)
    return first


def manual_rows():
    for line in (ROOT / "docs/messages.md").read_text().splitlines():
        if line.startswith("| `"):
            kind, forms, result = (cell.replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:4])
            for form in re.findall("`(.*?)`", forms):
                yield kind.strip(" `"), form, result.strip(" `")


@pytest.fixture(scope="module")
def manual():
    names = {"date": date, "time": time, "UUID": UUID, "__name__": __name__}
    for code in blocks("docs/messages.md"):
        exec(code, names)
    return names


@pytest.mark.parametrize("base", [msgspec.Struct, pydantic.BaseModel])
@pytest.mark.parametrize(("kind", "form", "result"), list(manual_rows()))
def test_each_form_in_the_manual_is_read_or_refused_as_it_says(manual, base, kind, form, result):
    names = dict(manual)
    if base is pydantic.BaseModel:
        names["Item"] = dataclasses.make_dataclass("Item", [("sku", str, ""), ("qty", int, 1)])
        names["bytes"] = pydantic.Base64Bytes
    holder = type(base)("Holder", (base,), {"__annotations__": {"value": eval(kind, names)}})
    body = f'{{"Value": {form}}}'.encode()
    if result == "refused":
        with pytest.raises(BadMessage, match=r"at `\$\.value"):
            read(holder, body)
        return
    expected = datetime.fromisoformat(result) if re.match(r"\d{4}-", result) else eval(result, names)
    value = read(holder, body).value
    assert (type(value), value) == (type(expected), expected)


class Item(msgspec.Struct):
    sku: str = ""
    qty: int = 1


@attrs.define
class AttrsItem:
    sku: str = ""
    qty: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    notes: list[str] = attrs.Factory(list)


@dataclasses.dataclass(kw_only=True, frozen=True)
class KeywordItem:
    sku: str = ""
    qty: int = 1


class DictItem(TypedDict):
    sku: NotRequired[str]
    qty: "NotRequired[int]"


class TupleItem(NamedTuple):
    sku: str = ""
    qty: int = 1


T = TypeVar("T")


class Box(msgspec.Struct, Generic[T]):
    the_items: list[T]


class ItemBox(Box[Item]):
    pass


@pytest.mark.parametrize("kind", [Item, AttrsItem, KeywordItem, DictItem, TupleItem])
def test_every_kind_of_record_is_read_through_every_container(kind):
    sent, item = {"Sku": "a", "Qty": 3}, kind(sku="a", qty=3)
    assert read(kind | None, sent) == item
    assert read(tuple[kind, kind], [sent, sent]) == (item, item)
    assert read(dict[int, tuple[kind, ...]], {"1": [sent]}) == {1: (item,)}
    assert read(Box[kind], {"TheItems": [sent]}) == Box([item])
    assert read(kind, {}) == kind()


def test_a_generic_base_gives_its_type_to_the_fields():
    assert read(ItemBox, {"TheItems": [{"Qty": 3}]}) == ItemBox([Item(qty=3)])


def test_a_class_still_checks_its_own_values():
    with pytest.raises(BadMessage, match="'qty' must be > 0"):
        read(AttrsItem, {"Qty": -1})


def test_a_list_that_came_as_an_object_is_not_taken_for_one_item():
    assert read(Item | list[Item], {"$id": "1", "$values": [{"Qty": 3}]}) == [Item(qty=3)]
    with pytest.raises(BadMessage, match="more than one"):
        read(Item | list[Item], {"0": {"Qty": 3}})


def test_a_union_of_structs_needs_its_tag():
    class Paid(msgspec.Struct, tag=True):
        amount: int = 0

    class Refunded(msgspec.Struct, tag=True):
        reason: str = ""

    assert read(Paid | Refunded, {"Type": "Paid", "Reason": "x"}) == Paid()
    with pytest.raises(BadMessage, match="missing required field `type`"):
        read(Paid | Refunded, {"Amount": 1})
    with pytest.raises(BadMessage, match="Lost"):
        read(Paid | Refunded, {"Type": "Lost"})


def test_an_enums_name_is_tried_before_its_catch_all():
    class State(enum.StrEnum):
        UNKNOWN, ON_HOLD = "unknown", "held"

        @classmethod
        def _missing_(cls, value):
            return cls.UNKNOWN

    assert read(list[State], ["OnHold", "new"]) == [State.ON_HOLD, State.UNKNOWN]


def test_producers_who_spell_differently_share_a_codec():
    codec = Codec(Order)
    for _ in range(2):
        for n, key in enumerate(["OrderId", "order_id", "orderId", "ORDER-ID", "OrderID"]):
            assert codec.decode(json.dumps({key: n, f"extra{n}": [n]}).encode()) == Order(n)


def test_a_producer_with_endless_keys_fills_no_memory_and_is_still_read():
    codec = Codec(Item)
    for n in range(200):
        codec.decode(b'{"key%d": 1}' % n)
    assert codec.decode(b'{"Qty": 3}') == Item(qty=3)
    assert len(codec._reader.seen) < 100


@pytest.mark.parametrize("ignored", [b"NaN", b'"\\ud83d"', b'"\xff"', b"1e400", b"9" * 5000], ids=len)
@pytest.mark.parametrize("kind", [Item, pydantic.create_model("Model", qty=(int, 1))])
def test_an_ignored_field_never_kills_a_message(kind, ignored):
    assert read(kind, b'{"Qty": 3, "other": %b}' % ignored).qty == 3


def test_a_byte_that_is_not_utf8_is_refused_in_a_field_that_is_read():
    for kind in Item, dict[str, Any]:
        with pytest.raises(BadMessage, match="not UTF-8"):
            read(kind, b'{"sku": "caf\xe9"}')


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig"])
def test_a_body_may_be_in_any_unicode_encoding(encoding):
    assert read(Item, '{"Sku": "茶"}'.encode(encoding)) == Item("茶")


@pytest.mark.parametrize("body", [b"", b"null"])
def test_an_empty_payload_gives_the_defaults(body):
    assert read(Item, body) == Item()


@pytest.mark.parametrize("local", ["2026-03-29T02:30:00", "2026-10-25T02:30:00"])
def test_a_local_time_that_the_clocks_skip_or_repeat_is_refused(local, monkeypatch):
    monkeypatch.setenv("BARROW_TIME_ZONE", "Europe/Paris")
    with pytest.raises(BadMessage, match="needs an offset"):
        read(datetime, local)


def test_the_last_instant_of_a_month_stays_in_that_month():
    order = read(Order, {"order_id": 1, "placed_at": "2026-03-31T23:59:59.9999999Z"})
    assert order.placed_at == datetime(2026, 3, 31, 23, 59, 59, 999999, UTC)


def test_the_programs_decimal_precision_changes_no_value():
    with localcontext(prec=3):
        assert read(datetime, b"1772368200.25") == datetime(2026, 3, 1, 12, 30, 0, 250000, UTC)
        assert read(int, b"123456.0") == 123456


def test_constraints_hold_for_every_form():
    for kind, value in [
        (Annotated[int, msgspec.Meta(gt=0)], "-1"),
        (Annotated[float, msgspec.Meta(gt=0)], -1.5),
        (Annotated[list[Item], msgspec.Meta(min_length=1)], []),
        (Annotated[datetime, msgspec.Meta(tz=False)], "2026-03-01T12:30:00Z"),
    ]:
        with pytest.raises(BadMessage, match="Expected"):
            read(list[kind], [value])


def sns(payload, kind="Notification"):
    return {"Type": kind, "MessageId": "m", "TopicArn": "arn:aws:sns:x", "Message": json.dumps(payload)}


def event_bridge(payload):
    return {"version": "0", "id": "e", "detail-type": "Note", "source": "shop", "detail": payload}


class Note(msgspec.Struct):
    id: str = ""
    message: str = ""


@pytest.mark.parametrize("wrap", [sns, event_bridge, lambda payload: sns(event_bridge(payload))])
def test_a_message_is_taken_out_of_its_envelope(wrap):
    assert read(Note, wrap({"id": "7", "message": "hi"})) == Note("7", "hi")
    assert read(Note, wrap({"id": "7"})) == Note("7")


def test_keys_met_in_other_messages_do_not_hide_an_envelope():
    codec, wrapped = Codec(Note), event_bridge({"id": "7"})
    for key, value in wrapped.items():
        codec.decode(json.dumps({key: value}).encode())
    assert codec.decode(json.dumps(wrapped).encode()) == Note("7")


def test_a_type_that_declares_the_envelope_gets_it():
    class Notification(msgspec.Struct):
        topic_arn: str
        message: str

    class Event(msgspec.Struct):
        id: str
        detail: Item

    assert read(Notification, sns(1)) == Notification("arn:aws:sns:x", "1")
    assert read(Event, event_bridge({"Qty": 3})) == Event("e", Item(qty=3))
    assert read(Any, sns(1)) == read(dict[str, str], sns(1)) == sns(1)


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ({"body": "W10=", "content-encoding": "utf-8", "headers": {}, "properties": {}}, "a Celery task"),
        (sns("Confirm it", "SubscriptionConfirmation"), "SubscriptionConfirmation"),
        (sns("plain text"), "in an SNS notification"),
        ({"$ref": "1"}, r"\.NET `\$ref`"),
    ],
)
def test_what_is_not_a_message_is_refused_by_name(body, name):
    with pytest.raises(BadMessage, match=name):
        read(Note, body)


@pytest.mark.parametrize("extra", ['"retry_count": null', '"RetryCount": ""', r'"Note": "\ud83d"'])
def test_a_reports_message_survives_blanks_and_half_an_emoji_through_a_retry(extra):
    codec, body = ReportCodec(ReportMessage), f'{{"RecordId": 41, {extra}}}'.encode()
    message = codec.decode(body)
    assert (message.record_id, message.retry_count) == (41, 0)
    assert json.loads(codec.rewrite(body, message, {"retry_count": 1}))["RetryCount"] == 1


def test_a_path_is_read_and_written():
    codec = Codec(Box[Path])
    assert codec.decode(codec.encode(Box([Path("a/b")]))) == Box([Path("a/b")])


@pytest.mark.parametrize("kind", [Box[complex], Item | Note, date | str, Annotated[int, Unit("s")]], ids=str)
def test_a_type_that_cannot_be_read_is_refused_at_once(kind):
    with pytest.raises(TypeError):
        Codec(kind)


def test_parsed_values_keep_their_nan():
    assert repr(Codec(dict[str, float]).convert({"a": float("nan")})) == "{'a': nan}"


def test_pydantic_is_not_imported_for_other_types():
    program = (
        "import sys, barrow; barrow.Codec(list[int]).decode(b'[\"1\"]'); print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_unit_is_written_as_it_is_read():
    class Timer(msgspec.Struct, frozen=True):
        waits: list[Annotated[timedelta, Unit("m")]]
        at: Annotated[datetime | None, Unit("ms")] = None

    timer = Timer([timedelta(hours=1), timedelta(seconds=1)], datetime(1985, 6, 15, tzinfo=UTC))
    assert json.loads(Codec(Timer).encode(timer)) == {"waits": [60, 1 / 60], "at": 487641600000}


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (float, float("inf")),
        (Box[float | None], Box([float("nan")])),
        (Any, {"a": (1, float("nan"))}),
        (set[float | None], {float("nan")}),
        (Item, Item(qty=None)),
        (Item, Item(qty="many")),
        (Item, {"qty": float("nan")}),
        (Item, Item("\ud83d")),
    ],
    ids=ascii,
)
def test_what_would_not_be_read_back_the_same_is_not_written(kind, message):
    with pytest.raises(BadMessage, match=r"read back|cannot be written"):
        Codec(kind).encode(message)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Order, Order(1, placed_at=datetime(2026, 3, 1))),
        (Order, {"OrderId": 1}),
        (Box[Decimal], Box((19.9, Decimal("NaN")))),
        (Any, {1: (UUID(int=1), date(2026, 3, 1), Item(), {2})}),
    ],
    ids=repr,
)
def test_a_value_may_be_read_back_in_its_declared_form(kind, message):
    assert Codec(kind).encode(message) == msgspec.json.encode(message)


@pytest.mark.parametrize(
    ("envelope", "field"),
    [
        ({"specversion": "1.0", "id": "1", "source": "/shop", "type": "paid"}, "data"),
        ({"sourceAddress": "loopback://shop", "messageType": ["urn:message:Paid"], "host": {}}, "message"),
    ],
)
def test_a_cloudevent_or_a_masstransit_envelope_gives_its_payload_unless_it_is_declared(envelope, field):
    class Paid(msgspec.Struct):
        id: int = 0

    body = msgspec.json.encode(envelope | {field: {"id": 5}})
    assert Codec(Paid).decode(body) == Paid(5)
    assert getattr(Codec(msgspec.defstruct("Whole", [(field, Paid)])).decode(body), field) == Paid(5)

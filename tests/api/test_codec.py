"""Messages as other languages write them."""

import dataclasses
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barrow import BadMessage, Codec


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
    assert codec.rewrite(b'{"Id":1,"_id":2}', Document(5), {}) == b'{"id":5,"_id":2}'

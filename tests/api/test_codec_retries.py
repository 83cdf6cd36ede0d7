"""A retry changes only what the handler changed."""

import dataclasses
import json
import uuid
from decimal import Decimal

import msgspec
import pydantic
import pytest

from barrow import BadMessage, Codec

SENT = (
    rb'{"Price":19.90,"Customer":{"Id":7,"Tier":"gold"},'
    rb'"Others":[{"Id":1,"Tier":"a"},{"Id":"2","Tier":"b"}],"Counts":{"a_b":1},"Odd":[NaN,"\ud83d",1e400]}'
)


def dataclass(name, bases, namespace):
    return dataclasses.dataclass(type(name, (), namespace))


@pytest.fixture(params=[msgspec.Struct, pydantic.BaseModel, None], ids=["msgspec", "pydantic", "dataclass"])
def codec(request):
    base = request.param
    make = type(base) if base else dataclass
    customer = make("Customer", (base,), {"__annotations__": {"id": int, "name": str}, "name": ""})
    hints = {"price": Decimal, "customer": customer, "others": list[customer], "counts": dict[str, int]}
    return Codec(make("Order", (base,), {"__annotations__": hints | {"tries": int}, "tries": 0}))


def retried(codec, message, body=SENT):
    return codec.rewrite(body, message, {"tries": 1})


def test_a_retry_adds_its_count_and_keeps_every_other_byte(codec):
    message = codec.decode(SENT)
    assert codec.has_field("tries") and not codec.has_field("Tier")
    assert retried(codec, message) == SENT[:-1] + b',"tries":1}'
    assert message.tries == 0


def test_a_change_is_made_under_the_producers_key_at_any_depth(codec):
    message = codec.decode(SENT)
    message.price, message.customer.id, message.others[1].name = Decimal("5.50"), 8, "Bo"
    message.counts["AB"] = 2
    expected = SENT.replace(b"19.90", b"5.50").replace(b":7", b":8").replace(b'"b"}', b'"b","name":"Bo"}')
    assert retried(codec, message) == expected.replace(b'b":1', b'b":1,"AB":2')[:-1] + b',"tries":1}'


def test_an_item_keeps_its_own_unknown_fields_when_the_list_changes(codec):
    message = codec.decode(SENT)
    del message.others[0], message.counts["a_b"]
    message.others[0].name = "Bo"
    body = json.loads(retried(codec, message))
    assert (body["Others"], body["Counts"]) == ([{"Id": "2", "Tier": "b", "name": "Bo"}], {})


def test_a_new_item_inherits_nothing_from_one_that_was_removed(codec):
    message = codec.decode(SENT)
    message.others[:] = [type(message.customer)(id=9)]
    (item,) = json.loads(retried(codec, message))["Others"]
    assert {"name": ""} | item == {"id": 9, "name": ""}


def test_a_retry_keeps_the_envelope(codec):
    envelope = {"Type": "Notification", "MessageId": "m", "TopicArn": "t", "Message": SENT.decode()}
    body = json.dumps(envelope).encode()
    inner = SENT.decode()[:-1] + ',"tries":1}'
    assert json.loads(retried(codec, codec.decode(body), body)) == envelope | {"Message": inner}


def test_a_change_that_could_not_be_read_back_is_refused(codec):
    message = codec.decode(SENT)
    message.customer.id = "seven"
    with pytest.raises(BadMessage, match="read back"):
        retried(codec, message)


def test_secrets_aliases_and_converted_values_survive_a_retry():
    class Login(pydantic.BaseModel, frozen=True):
        password: pydantic.SecretStr
        cents: int
        tries: int = pydantic.Field(0, validation_alias=pydantic.AliasChoices("attempts", "n"))

        @pydantic.field_validator("cents")
        @classmethod
        def from_euros(cls, value):
            return value * 100

    codec, body = Codec(Login), b'{"Password":"p","Cents":2,"N":0}'
    assert retried(codec, codec.decode(body), body) == b'{"Password":"p","Cents":2,"N":1}'


class Upload(pydantic.BaseModel):
    tries: int = 0
    token: pydantic.SecretStr
    done: list[int] = pydantic.Field([], exclude=True)
    last_error: str = ""
    region: str = "eu"

    @pydantic.model_validator(mode="before")
    @classmethod
    def unwrap(cls, fields):
        return fields.get("data", fields)


@pytest.mark.parametrize(("form", "cleared"), [(b"%b", None), (b'{"meta":{},"data":%b}', "")])
def test_a_retry_keeps_a_new_secret_an_excluded_field_and_a_cleared_string(form, cleared):
    codec, body = Codec(Upload), form % b'{"token":"a"}'
    message = codec.decode(body)
    message.token, message.last_error = pydantic.SecretStr("b"), cleared
    message.done.append(1)
    read = codec.decode(retried(codec, message, body))
    assert (read.tries, read.token.get_secret_value(), read.done, read.last_error) == (1, "b", [1], "")
    message.region = None
    with pytest.raises(BadMessage, match="read back"):
        retried(codec, message, body)


def test_a_value_that_is_made_anew_at_each_reading_does_not_stop_a_retry():
    @dataclasses.dataclass
    class Traced:
        tries: int = 0
        span: str = ""

        def __post_init__(self):
            self.span = uuid.uuid4().hex

    codec = Codec(Traced)
    assert codec.decode(retried(codec, codec.decode(b"{}"), b"{}")).tries == 1

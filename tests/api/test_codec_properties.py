"""Random types, with values written as each language writes them, are read as those values or refused."""

import dataclasses
import enum
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from random import Random
from uuid import UUID

import msgspec
import pydantic
import pytest
from msgspec import Raw

from barrow import BadMessage, Codec

PRODUCERS = ["go", "dotnet", "php", "node", "java", "python"]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND, MILLISECOND = timedelta(seconds=1), timedelta(milliseconds=1)


class Status(enum.Enum):
    PAID = 1
    PARTLY_REFUNDED = 2


@dataclasses.dataclass
class Producer:
    language: str
    random: Random
    unclear: bool = False  # it has written something with two meanings

    def pick(self, plain, **forms):
        return self.random.choice(forms.get(self.language, [plain]))

    def key(self, name):
        pascal = name.title().replace("_", "")
        camel = pascal[0].lower() + pascal[1:]
        return {"go": pascal.replace("Id", "ID"), "dotnet": pascal, "node": camel, "java": camel}.get(
            self.language, name
        )


@dataclasses.dataclass
class Kind:
    hint: object
    draw: Callable  # (Random) -> value
    write: Callable  # (Producer, value) -> JSON


def draw_moment(random):
    zone = timezone(timedelta(hours=random.choice([0, 8, -5])))
    return (EPOCH + random.randrange(2 * 10**8, 4 * 10**9) * SECOND).astimezone(zone)


def write_moment(producer, moment):
    utc, count = moment.astimezone(UTC), (moment - EPOCH) // MILLISECOND
    php = {"date": f"{utc:%Y-%m-%d %H:%M:%S.%f}", "timezone_type": 3, "timezone": "UTC"}
    written = producer.pick(
        None,
        go=[moment.isoformat(), count // 1000, count * 10**6],
        dotnet=[f"{utc:%Y-%m-%dT%H:%M:%S}.0000000", f"/Date({count}+0800)/", f"{utc:%d/%m/%Y %H:%M:%S}"],
        php=[php, f"{utc:%Y%m%d%H%M%S}", f"{moment:%Y-%m-%dT%H:%M:%S%z}"],
        node=[f"{utc:%Y-%m-%dT%H:%M:%S}.000Z", count, str(count), f"{utc:%a, %d %b %Y %H:%M:%S} GMT"],
        java=[count, f"{utc:%Y-%m-%dT%H:%M:%S}Z[UTC]", list(utc.timetuple()[:6])],
        python=[str(moment), moment.timestamp()],
    )
    producer.unclear |= written in (count * 10**6, f"{utc:%d/%m/%Y %H:%M:%S}")
    producer.unclear |= written in (count, str(count)) and utc.year < 2001
    return written


def write_span(producer, span):
    seconds = span // SECOND
    clock = f"{span.seconds // 3600:02}:{span.seconds // 60 % 60:02}:{span.seconds % 60:02}"
    written = producer.pick(
        seconds,
        go=[seconds * 10**9, f"{seconds // 3600}h{seconds // 60 % 60}m{seconds % 60}s"],
        dotnet=[f"{span.days}.{clock}" if span.days else clock],
        java=[f"PT{seconds // 60}M{seconds % 60}S"],
        python=[str(span), span.total_seconds()],
    )
    producer.unclear |= not isinstance(written, str) and written >= 10**6
    return written


SCALARS = [
    Kind(
        int,
        lambda random: random.choice([0, -7, 2**53 + 1, random.getrandbits(63)]),
        lambda producer, n: producer.pick(n, node=[n, str(n)], php=[n, str(n)], dotnet=[n, Raw(f"{n}.0")]),
    ),
    Kind(
        float,
        lambda random: random.choice([0.0, 1e20, random.random(), random.uniform(-1e30, 1e30)]),
        lambda producer, x: producer.pick(x, go=[Raw(f"{Decimal(repr(x)):f}")], php=[x, repr(x)]),
    ),
    Kind(
        Decimal,
        lambda random: Decimal(random.getrandbits(80)).scaleb(-random.randrange(12)),
        lambda producer, x: producer.pick(str(x), dotnet=[Raw(str(x))], java=[Raw(str(x))]),
    ),
    Kind(
        str,
        lambda random: random.choice(["", "42", "null", "[1]", '{"$ref":"1"}', "茶 😀", "2026-03-01"]),
        lambda producer, text: producer.pick(text, php=[int(text) if text.isdigit() else text]),
    ),
    Kind(bool, lambda random: random.random() < 0.5, lambda producer, b: producer.pick(b, php=[b, str(+b)])),
    Kind(
        UUID, lambda random: UUID(int=random.getrandbits(128)), lambda p, id: p.pick(str(id), python=[id.hex])
    ),
    Kind(
        Status,
        lambda random: random.choice(list(Status)),
        lambda p, s: p.pick(s.value, java=[s.name], dotnet=[s.value, s.name.title().replace("_", "")]),
    ),
    Kind(
        date,
        lambda random: draw_moment(random).date(),
        lambda p, day: p.pick(str(day), go=[f"{day}T00:00:00+08:00"], php=[f"{day:%Y/%m/%d}"]),
    ),
    Kind(datetime, draw_moment, write_moment),
    Kind(timedelta, lambda random: random.randrange(10 ** random.randrange(1, 9)) * SECOND, write_span),
]


def list_of(item):
    def write(producer, values):
        items = [item.write(producer, value) for value in values]
        keyed = {str(n * 2): one for n, one in enumerate(items)}
        preserved = {"$id": "1", "$values": items}
        return producer.pick(items, go=[items or None], dotnet=[items, preserved], php=[items, keyed])

    return Kind(
        list[item.hint], lambda random: [item.draw(random) for _ in range(random.randrange(3))], write
    )


def dict_of(item):
    def write(producer, values):
        entries = {key: item.write(producer, value) for key, value in values.items()}
        return producer.pick(
            entries, go=[entries or None], php=[entries or []], dotnet=[{"$id": "1"} | entries]
        )

    def draw(random):
        return {
            key: item.draw(random) for key in random.sample(["a_b", "AB", "user_id"], random.randrange(3))
        }

    return Kind(dict[str, item.hint], draw, write)


def pair_of(item):
    return Kind(
        tuple[item.hint, item.hint],
        lambda random: (item.draw(random), item.draw(random)),
        lambda producer, values: [item.write(producer, value) for value in values],
    )


def optional(item):
    def draw(random):  # Go writes an empty list as it writes none
        return random.choice([None, value]) if (value := item.draw(random)) not in ([], {}) else None

    return Kind(item.hint | None, draw, lambda p, value: None if value is None else item.write(p, value))


def one_or_many(item):
    def write(producer, value):
        return (
            [item.write(producer, one) for one in value]
            if type(value) is list
            else item.write(producer, value)
        )

    many = list_of(item)
    return Kind(item.hint | many.hint, lambda random: random.choice([item, many]).draw(random), write)


def record(random, depth, libraries):
    """Its fields have defaults, so that a key that is missed gives another value."""
    library = random.choice(libraries)
    inner = ["pydantic", "dataclass"] if library == "pydantic" else libraries  # Pydantic reads no Struct
    names = random.sample(["user_id", "sku", "unit_price", "placed_at"], random.randint(1, 3))
    kinds = {name: draw_kind(random, depth - 1, inner) for name in names}
    factories = {name: lambda value=kind.draw(random): value for name, kind in kinds.items()}  # noqa: B008
    field = {"msgspec": msgspec.field, "dataclass": dataclasses.field, "pydantic": pydantic.Field}[library]
    fields = [
        (name, kinds[name].hint, field(default_factory=lambda f=factories[name]: f())) for name in names
    ]
    if library == "pydantic":
        cls = pydantic.create_model("Model", **{name: (hint, default) for name, hint, default in fields})
    else:
        cls = (msgspec.defstruct if library == "msgspec" else dataclasses.make_dataclass)("Record", fields)

    def write(producer, value):
        members = {producer.key(name): kinds[name].write(producer, getattr(value, name)) for name in names}
        members |= producer.pick({}, python=[{}, {"x": Raw("NaN")}], node=[{}, {"x": Raw(r'"\ud83d"')}])
        return msgspec.json.encode(members).decode() if producer.random.random() < 0.05 else members

    return Kind(cls, lambda random: cls(**{name: kinds[name].draw(random) for name in names}), write)


def draw_kind(random, depth, libraries):
    shape = random.choice([None, None, record, one_or_many, list_of, dict_of, pair_of, optional])
    if shape is None or depth <= 0:
        return random.choice(SCALARS)
    if shape is record:
        return record(random, depth, libraries)
    return shape((record if shape is one_or_many else draw_kind)(random, depth - 1, libraries))


@pytest.mark.parametrize("seed", range(150))
def test_a_value_is_read_as_it_was_meant_and_only_an_unclear_form_is_refused(seed):
    random = Random(seed)
    kind = record(random, 4, random.choice([["msgspec", "dataclass"], ["msgspec", "dataclass", "pydantic"]]))
    codec = Codec(kind.hint)
    for language in PRODUCERS * 2:
        value, producer = kind.draw(random), Producer(language, random)
        body = msgspec.json.encode(kind.write(producer, value))
        assert codec.decode(codec.encode(value)) == value
        for _ in range(2):  # a codec reads the keys that it has met in another way
            if producer.unclear:
                with pytest.raises(BadMessage, match=r"unit|ISO 8601"):
                    codec.decode(body)
            else:
                assert codec.decode(body) == value, body
        if not producer.unclear:
            other = kind.draw(random)
            assert codec.decode(codec.rewrite(body, other, {})) == other, body

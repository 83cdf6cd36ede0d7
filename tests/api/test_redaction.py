"""What is taken out of an error's text, and what stays."""

import json
import logging
import time

import pytest
import sqlalchemy as sa
import structlog

from barrow import logs
from barrow.engine.outcomes import describe, trace
from barrow.redaction import redact

BACKGROUND = "\n(Background on this error at: https://sqlalche.me/e/20/gkpj)"
SECRET = "hunter2"
AWKWARD = f"{SECRET}).\n{SECRET}')]\n\n{SECRET}"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("no postgresql://shop:hunter2@db:5432/x here", "no postgresql://shop:***@db:5432/x here"),
        ("redis://:hun/t@er#2@cache/0", "redis://:***@cache/0"),
        ("amqp://me@corp:hunter2@a,amqp://me:hunter2@b", "amqp://me@corp:***@a,amqp://me:***@b"),
        ("redis://cache?sentinel_password=hunter2&db=1", "redis://cache?sentinel_password=***&db=1"),
        ("host=db password=hun;ter&2 user=shop", "host=db password=*** user=shop"),
        (r"password = 'hun \' ter2' user=shop", "password = '***' user=shop"),
        (r"Error('password=\'hun ter2\' user=shop')", "Error('password='***' user=shop')"),
        ("Host=db; Password=hun ter2;Database=shop", "Host=db; Password=***;Database=shop"),
        ("UID=shop;PWD={hun;}}ter2};APP=x", "UID=shop;PWD='***';APP=x"),
        ("{'password': 'hunter2', 'user': 'shop'}", "{'password': '***', 'user': 'shop'}"),
        ("PGPASSWORD=hunter2 psql", "PGPASSWORD=*** psql"),
        ("401 for Bearer the-producer-token", "401 for Bearer ***"),
        ("[SQL: x] [parameters: ('hunter2',)] (Background on", "[SQL: x] [parameters: ***] (Background on"),
        ("[parameters: (Card(\nhunter2),)]\nnext", "[parameters: ***]\nnext"),
        (f"[SQL: x […] hunter2',)]{BACKGROUND}", f"[SQL: x […] ***]{BACKGROUND}"),
        ("bad […] hunter2, 3).\n[SQL: x]", "bad […] ***).\n[SQL: x]"),
        ("DETAIL:  Failing row contains (1, hunter2", "DETAIL:  Failing row contains (***"),
        ('DETAIL:  键值"(mail)=(hunter2)" 已经存在\n[SQL: x]', 'DETAIL:  键值"(mail)=(***\n[SQL: x]'),
    ],
)
def test_a_secret_goes_and_the_rest_stays(monkeypatch, text, left):
    monkeypatch.setenv("BARROW_PRODUCER_TOKEN", "the-producer-token")
    assert (redact(text), redact(left)) == (left, left)


@pytest.mark.parametrize(
    "text",
    [
        'password authentication failed for user "shop"',
        "wrong password: try again",
        "if password == given:",
        "GET http://shop:8080/users/ann@example.com",
        "ssh://git@host:22/x and ann@example.com",
        "[SQL: select 1 where (a, b)=(c, d)]",
    ],
)
def test_a_text_with_no_secret_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("statement", "left"),
    [
        ("insert into cards values (:secret, null)", 'null value in column "n"'),
        ("insert into cards values (:secret, 1), (:secret, 2)", "Key (code)=(***) already exists."),
        ("insert into uses values (:secret)", 'Key (code)=(***) is not present in table "cards".'),
        ("insert into parts values (:secret)", "failing row contains (code) = (***)."),
        ("select cast(:secret as integer)", "invalid input syntax for type integer"),
        ("select cast(:secret as jsonb)", "invalid input syntax for type json"),
    ],
)
def test_no_value_of_a_statement_is_left_in_a_chain_or_a_group(postgres, statement, left):
    with postgres.begin() as db:
        db.exec_driver_sql(
            "create table cards (code text primary key, n int not null);"
            "create table uses (code text references cards);"
            "create table parts (code text) partition by list (code)"
        )
    with postgres.connect() as db, pytest.raises(sa.exc.DBAPIError) as refusal:
        db.execute(sa.text(statement), {"secret": AWKWARD})
    wrapped = RuntimeError(f"not saved: {refusal.value!r}")
    wrapped.__cause__ = refusal.value
    with pytest.raises(ExceptionGroup) as group:
        raise ExceptionGroup("two", [wrapped, KeyError("the other one")])

    for text in (describe(refusal.value), describe(wrapped), trace(group.value)):
        assert SECRET not in text
        assert left in text
        assert redact(text) == text
    assert "[SQL: " in describe(refusal.value)
    assert "the other one" in trace(group.value)


def test_a_secret_is_not_cut_in_two_with_a_long_error():
    assert "hunter" not in describe(ValueError(f"{'x' * 970} redis://:{SECRET * 3}@cache {'x' * 2000}"))


@pytest.mark.parametrize(
    "piece",
    [
        "x",
        "://",
        "://a:",
        "://a:b/",
        "password",
        "pwd='",
        "pwd=\\'",
        ")=(",
        "Key (a)=(",
        "[parameters: ]x",
        " […] ",
        " […] )",
        "\n ",
        "Failing row contains ",
        'value "',
        "invalid input syntax for ",
        "CONTEXT: ",
    ],
)
def test_a_huge_text_takes_no_long_time(piece):
    text = "Key (a)=( @ out of range passw […] " + piece * (1_000_000 // len(piece))
    started = time.process_time()
    redact(text)
    redact(text.removeprefix("Key (a)=("))
    assert time.process_time() - started < 5  # minutes, if a pattern were quadratic


def test_every_part_of_a_log_line_is_redacted_and_it_stays_json(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    error = sa.exc.StatementError("refused", "select ?", (SECRET,), None)
    logs.configure()
    fields = {"dsn": [f'password="{SECRET}"'], "db": {"Password": SECRET}, "why": OSError(f"pwd={SECRET}")}
    structlog.get_logger().error(f"failed: {error}", exc_info=error, order=41, **fields)
    logging.getLogger("library").error("failed: %s", error, exc_info=error)
    structlog.reset_defaults()

    written = capsys.readouterr().err
    ours, theirs = map(json.loads, written.splitlines())
    assert SECRET not in written
    assert (ours["order"], ours["db"]) == (41, {"Password": "***"})
    assert "[SQL: select ?]" in theirs["exception"]

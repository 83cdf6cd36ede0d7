"""What a handler reads of a Go client's task, and what Go reads of barrow's."""

import json

import barrow
from tests.support import manual
from tests.support.asynq import Q, put, stored
from tests.support.serving import run_until_idle

source = barrow.Asynq("shop", "order", retry_delays=[0.01])


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def header(key, value):
    return field(15, field(1, key) + field(2, value))


def noting(seen, error=None):
    @barrow.pipeline(source)
    async def notes(job):
        seen.append(dict(job.headers))
        if error:
            raise error

    return notes


async def test_headers_stay_through_a_retry_and_a_replay(redis):
    seen = []
    put(redis, "a", retry=1, extra=header(b"trace", "é".encode()) + header(b"empty", b""))
    await run_until_idle(noting(seen, ValueError()))
    source.remove_dead(source.dead_letters(), replay=True)
    await run_until_idle(noting(seen))

    assert seen == [{"trace": "é", "empty": ""}] * 3


async def test_a_bad_header_harms_neither_its_task_nor_the_other_headers(redis):
    seen, headers = [], header(b"\xff", b"a\xfe") + field(15, b"\x0a\x7f") + header(b"good", b"1")
    put(redis, "bad", retention=600, extra=headers)
    put(redis, "none", payload=b'"z"')
    await run_until_idle(noting(seen))

    assert seen == [{"\\xff": "a\\xfe", "good": "1"}, {}]
    assert redis.hget(Q + "t:bad", "msg").endswith(headers)


def test_the_manuals_example_names_its_field_as_go_does(redis):
    example = {}
    exec(manual.blocks("docs/asynq.md")[0], example)
    example["welcome"].enqueue(example["Welcome"](7))
    (key,) = redis.keys("asynq:{mail}:t:*")
    redis.rename(key, Q + "t:sent")

    assert json.loads(stored(redis, "sent").payload) == {"UserID": 7}

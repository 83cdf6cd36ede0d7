"""Handlers and hooks behind decorators: each runs or fails, and none passes for done without running."""

from __future__ import annotations

import asyncio
import gc
import threading
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import partial, wraps

import anyio
import anyio.lowlevel
import pytest
import trio
from sqlalchemy.orm import Session

import barrow
from barrow.engine.jobs import current_job
from barrow.sources.memory import Memory
from tests.support.payments import NO_RETRY, create_paid, paid, pay, payments
from tests.support.serving import Order, orders, run_until_idle


def passing_on(function):
    @wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def without_wraps(function):
    def wrapper(job: barrow.Job[Order]):
        return function(job)

    return wrapper


def without_awaiting(function):
    @wraps(function)
    async def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def running_asyncio(function):
    return wraps(function)(lambda *arguments: asyncio.run(function(*arguments)))


def asking_for_the_loop(function):
    @wraps(function)
    def wrapper(job):
        anyio.current_time()
        return function(job)

    return wrapper


def in_an_object(function):
    class Handler:
        async def __call__(self, job: barrow.Job[Order]):
            await function(job)

    return Handler()


def in_a_partial(function):
    class Handler:
        def __call__(self, client: object, job: barrow.Job[Order]):
            return function(job)

    return partial(Handler(), "client")


def supplying_a_client(function):
    async def needy(client: NotImported, job: barrow.Job[Order]):  # noqa: F821
        await function(job)

    return wraps(needy)(lambda job: needy("client", job))


async def errors_of(pipeline, count=1):
    pipeline.enqueue_many(orders(count))
    await run_until_idle(pipeline)
    return [letter.error for letter in pipeline.source.dead_letters()]


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
@pytest.mark.parametrize(
    "wrap",
    [
        passing_on,
        without_wraps,
        without_awaiting,
        lambda function: without_awaiting(without_awaiting(function)),
        running_asyncio,
        asking_for_the_loop,
        in_an_object,
        in_a_partial,
        supplying_a_client,
    ],
)
def test_an_async_handler_runs_once_to_its_end_behind_any_wrapper(wrap, backend):
    seen = []

    async def handler(job: barrow.Job[Order]):
        await anyio.sleep(0.001)
        assert current_job.get() is job
        seen.append(job.message.order_id)
        if job.message.order_id == 2:
            raise ValueError("no luck")

    pipeline = barrow.pipeline(Memory(), retry=NO_RETRY, concurrency=1)(wrap(handler))
    assert anyio.run(errors_of, pipeline, 4, backend=backend) == ["ValueError: no luck"]
    assert seen == [0, 1, 2, 3]


async def test_a_decorator_that_passes_the_coroutine_on_soon_needs_no_thread():
    tag, threads = ContextVar("tag"), []

    async def handler(job):
        threads.append(tag.get())

    @wraps(handler)
    def wrapper(job):
        tag.set(threading.current_thread())
        return handler(job)

    assert await errors_of(barrow.pipeline(Memory(), retry=NO_RETRY, concurrency=1)(wrapper), 3) == []
    assert [each is threading.current_thread() for each in threads] == [False, True, True]


@pytest.mark.virtual_clock
async def test_a_timeout_cancels_the_coroutine_that_a_plain_function_returned():
    cancelled = []

    async def handler(job):
        try:
            await anyio.sleep_forever()
        except trio.Cancelled:  # swallowed, which must not pass for success
            cancelled.append(job.id)

    pipeline = barrow.pipeline(Memory(), retry=NO_RETRY, timeout=5)(without_wraps(handler))
    assert await errors_of(pipeline) == ["TimedOut: still running after 5 s"]
    assert len(cancelled) == 1


async def test_a_handler_may_return_a_client_that_awaits_to_itself():
    class Client:
        def __await__(self):
            yield from ()
            return self

    async def handler(job):
        return Client()

    assert await errors_of(barrow.pipeline(Memory(), retry=NO_RETRY)(handler)) == []


def generator(*arguments):
    yield


async def async_generator(*arguments):
    yield


async def coroutine(*arguments):
    pass


NEVER_RUN = [passing_on(generator), passing_on(async_generator), contextmanager(generator)]


@pytest.mark.parametrize("function", [*NEVER_RUN, without_awaiting(generator)])
async def test_a_wrapped_generator_fails_as_a_handler_and_as_a_periodic_job(function):
    (error,) = await errors_of(barrow.pipeline(Memory(), retry=NO_RETRY)(function))
    assert "has a yield" in error
    with pytest.raises(TypeError, match="has a yield"):
        await barrow.periodic("* * * * *")(function).run_now()


@pytest.mark.parametrize("function", [*NEVER_RUN, passing_on(coroutine)])
async def test_what_has_not_run_fails_as_a_writer_and_as_any_hook(sqlite, function):
    def declare(handler=lambda job, db: None, kind=barrow.transactional, **hooks):
        return kind(Memory(), retry=NO_RETRY, **hooks)(handler)

    for pipeline in [
        declare(function),
        declare(function, barrow.batched),
        declare(after_commit=function),
        declare(key=function),
        declare(lambda job, db: 1 / 0, on_dead=function),
    ]:
        (error,) = await errors_of(pipeline)
        assert "has a yield" in error or "plain def" in error
    with pytest.raises(TypeError, match=r"has a yield|plain def"):
        declare(on_start=function).check()
    with pytest.raises(TypeError, match=r"has a yield|plain def"):
        declare(on_replay=function).on_replay([])


async def test_a_writer_may_run_asyncio_or_be_given_an_argument(sqlite):
    create_paid(sqlite)

    @running_asyncio
    async def in_asyncio(job: barrow.Job[Order], db):
        await asyncio.sleep(0)
        pay(db, 1)

    def needy(job: barrow.Job[Order], amount: int, db: Session):
        assert isinstance(db, Session)
        pay(db, amount)

    supplied = wraps(needy)(lambda job, db: needy(job, 2, db))
    for n, handler in enumerate([in_asyncio, supplied]):
        assert await errors_of(barrow.transactional(Memory(str(n)), retry=NO_RETRY)(handler)) == []
    assert paid(sqlite) == [1, 2]


async def test_a_periodic_job_runs_behind_any_wrapper():
    seen = []

    async def with_tick(tick: datetime):
        seen.append(type(tick))

    async def with_client(client: str):
        seen.append(client)

    for function in [
        without_awaiting(with_tick),
        running_asyncio(with_tick),
        passing_on(with_tick),
        wraps(with_client)(lambda: with_client("a")),
        wraps(with_client)(lambda *arguments: with_client(*arguments, client="b")),
    ]:
        await barrow.periodic("* * * * *")(function).run_now()
    assert seen == [datetime, datetime, datetime, "a", "b"]


async def in_a_task_group():
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(asyncio.sleep, 0.001)


async def under_another_error():
    try:
        await asyncio.to_thread(int)
    except RuntimeError as error:
        raise ConnectionError("cannot connect") from error


@pytest.mark.parametrize(
    "use", [partial(asyncio.sleep, 0), partial(asyncio.sleep, 0.001), in_a_task_group, under_another_error]
)
def test_an_asyncio_library_on_trio_names_the_backend_that_it_needs(use):
    async def handler(job):
        await use()

    def run(backend):
        return anyio.run(errors_of, barrow.pipeline(Memory(), retry=NO_RETRY)(handler), backend=backend)

    assert "--backend asyncio" in run("trio")[0]
    assert run("asyncio") == []
    with pytest.raises(barrow.BarrowError, match="--backend asyncio"):
        trio.run(barrow.periodic("* * * * *")(handler).run_now)


def forgetting_to_return(function):
    @wraps(function)
    def wrapper(job):
        if job.message.order_id:
            function(job)

    return wrapper


def forgetting_to_await(function):
    @wraps(function)
    async def wrapper(job):
        await anyio.lowlevel.checkpoint()
        if job.message.order_id:
            function(job)

    return wrapper


@pytest.mark.parametrize("decorator", [forgetting_to_return, forgetting_to_await])
async def test_a_decorator_may_skip_its_handler_but_fails_the_job_if_it_drops_the_call(decorator):
    @barrow.pipeline(Memory(), retry=NO_RETRY)
    @decorator
    async def mail(job: barrow.Job[Order]):
        pass

    mail.enqueue_many(orders(3))
    await run_until_idle(mail)
    dead = mail.source.dead_letters()
    assert sorted(letter.body for letter in dead) == [b'{"order_id":1}', b'{"order_id":2}']
    assert all("was never awaited" in letter.error for letter in dead)


async def test_a_handler_that_has_begun_is_not_called_again_when_it_misses_an_event_loop():
    calls = []

    @barrow.pipeline(Memory(), retry=NO_RETRY)
    @running_asyncio
    async def mail(job: barrow.Job[Order]):
        calls.append(job.id)
        await asyncio.to_thread(asyncio.get_running_loop)

    assert (len(await errors_of(mail)), len(calls)) == (1, 1)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
async def test_a_job_is_not_blamed_for_a_coroutine_that_a_failed_one_left_behind():
    left = []

    def refusing_the_first(function):
        @wraps(function)
        async def wrapper(job):
            if job.message.order_id == 0:
                left.append([function(job)])
                left[0].append(left[0])  # a cycle, as an error makes with the frame that names it
                raise ValueError("over the limit")
            await function(job)

        return wrapper

    @barrow.pipeline(Memory(), retry=NO_RETRY, concurrency=1)
    @refusing_the_first
    async def mail(job: barrow.Job[Order]):
        left.clear()
        gc.collect()

    assert await errors_of(mail, 2) == ["ValueError: over the limit"]


@pytest.mark.parametrize("kind", ["transactional", "batched"])
async def test_an_enqueue_that_is_not_awaited_fails_its_job_and_no_other(sqlite, kind):
    create_paid(sqlite)
    mails = barrow.pipeline(Memory())(lambda job: None)

    def forget(job, db):
        if job.message.order_id == 2:
            mails.enqueue_async(job.message, db=db)

    pipeline = payments(kind, forget)
    pipeline.enqueue_many(orders(5))
    await run_until_idle(pipeline)
    [letter] = pipeline.source.dead_letters()
    assert (paid(sqlite), "enqueue_async' was never awaited" in letter.error) == ([0, 1, 3, 4], True)


async def test_a_reject_that_is_returned_counts_as_raised():
    @barrow.pipeline(Memory())
    async def mail(job: barrow.Job[Order]):
        return barrow.Reject("no address")

    mail.enqueue(Order(1))
    await run_until_idle(mail)
    assert [letter.error for letter in mail.source.dead_letters()] == ["Reject: no address"]


async def test_decorators_without_wraps_hide_neither_the_message_type_nor_the_session(sqlite):
    def timed(function):
        def wrapper(*arguments, **options):
            return function(*arguments, **options)

        return wrapper

    seen = []

    @barrow.transactional(Memory())
    @timed
    @timed
    def note(job: barrow.Job[Order], db: Session):
        seen.append((job.message, isinstance(db, Session)))

    note.enqueue_bodies([b'{"OrderId": 7}'])
    await run_until_idle(note)
    assert seen == [(Order(7), True)]

"""`barrow run` as a real process, under signals and a Redis that restarts."""

import json
import signal
from collections import Counter

import pytest
from sqlalchemy import text

import barrow
from tests.support.waiting import eventually

APP = """
import os, pathlib, time
import anyio, barrow
from sqlalchemy import text

def start(job):
    with open("started", "a") as file:
        print(job.message["n"], job.id, job.attempt, os.getpid(), file=file)

def held(job):
    return job.message.get("hold") and not os.path.exists("go")

@barrow.pipeline(barrow.RedisList("jobs"), concurrency=2)
async def waits(job):
    start(job)
    if job.message.get("crash"):
        os._exit(9)
    time.sleep(job.message.get("block", 0))
    with anyio.CancelScope(shield=job.message.get("stubborn", False)):
        while held(job):
            await anyio.sleep(0.02)

@barrow.transactional(barrow.RedisList("jobs"), concurrency=2)
def writes(job, db):
    db.execute(text("insert into paid values (:n)"), {"n": job.message["n"]})
    start(job)
    while held(job):
        time.sleep(0.02)

def die_once(jobs):
    if not os.path.exists("died"):
        pathlib.Path("died").touch()
        os._exit(9)

@barrow.transactional(barrow.RedisList("jobs"), after_commit=die_once)
def dies_after_commit(job, db):
    db.execute(text("insert into paid values (:n)"), {"n": job.message["n"]})
"""

jobs = barrow.RedisList("jobs")
IDLE = barrow.Counts(0, 0, 0, 0, False)


@pytest.fixture
def worker(spawn, tmp_path):
    (tmp_path / "app.py").write_text(APP)

    def start(name="waits", *options, **env):
        return spawn("barrow", "run", f"app:{name}", *options, **{"BARROW_LEASE_SECONDS": 2, **env})

    return start


@pytest.fixture
def started(tmp_path):
    """Each start so far, as (n, id, attempt, pid)."""
    (log := tmp_path / "started").touch()
    return lambda: [tuple(line.split()) for line in log.read_text().splitlines()]


@pytest.fixture
def paid(postgres):
    with postgres.begin() as db:
        db.execute(text("create table paid (n int)"))

    def read():
        with postgres.connect() as db:
            return sorted(db.scalars(text("select n from paid")))

    return read


def send(*messages):
    jobs.send([json.dumps(message).encode() for message in messages])


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_sigterm_lets_the_running_job_finish(redis, worker, started, tmp_path, backend):
    send({"n": 1, "hold": True})
    process = worker("waits", "--backend", backend)
    eventually(started)
    process.signal(signal.SIGTERM)
    process.wait_for_log("draining")
    send({"n": 2})
    (tmp_path / "go").touch()
    assert process.wait() == 0
    assert (len(started()), jobs.counts(), jobs.workers()) == (1, barrow.Counts(1, 0, 0, 0, False), [])


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_second_signal_hands_the_job_back_to_be_next(redis, worker, started, tmp_path, backend):
    send({"n": 1, "hold": True}, {"n": 2, "hold": True}, {"n": 3})
    process = worker("waits", "--backend", backend, BARROW_GRACE_SECONDS=600)
    eventually(lambda: len(started()) == 2)
    process.signal(signal.SIGTERM)
    process.wait_for_log("draining")
    assert process.stop() == 0

    worker()
    eventually(lambda: len(started()) == 4)
    assert sorted(start[:3] for start in started()[2:]) == sorted(start[:3] for start in started()[:2])


def test_a_handler_that_ignores_cancellation_does_not_keep_the_process(redis, worker, started):
    send({"n": 1, "hold": True, "stubborn": True})
    process = worker(BARROW_GRACE_SECONDS=0)
    eventually(started)
    assert process.stop() == 0
    assert jobs.counts() == barrow.Counts(1, 0, 0, 0, False)


def test_a_thread_that_is_stuck_at_shutdown_commits_nothing(redis, worker, started, paid):
    send({"n": 1, "hold": True})
    process = worker("writes", BARROW_GRACE_SECONDS=0)
    eventually(started)
    assert process.stop() == 0
    assert (paid(), jobs.counts()) == ([], barrow.Counts(1, 0, 0, 0, False))


def test_after_kill_9_the_job_runs_again_under_its_id_and_writes_once(redis, worker, started, paid, tmp_path):
    send({"n": 1, "hold": True})
    process = worker("writes")
    eventually(started)
    process.kill()
    (tmp_path / "go").touch()
    worker("writes")
    eventually(lambda: jobs.counts() == IDLE)
    first, second = started()
    assert (first[:3], paid()) == (second[:3], [1])


def test_a_death_between_commit_and_settlement_writes_once(redis, worker, paid):
    send({"n": 1})
    assert worker("dies_after_commit").wait() == 9
    assert (paid(), jobs.counts().running) == ([1], 1)
    worker("dies_after_commit")
    eventually(lambda: jobs.counts() == IDLE)
    assert paid() == [1]


def test_a_frozen_worker_blocks_nobody_writes_nothing_and_goes_back_to_work(
    redis, worker, started, paid, tmp_path
):
    send({"n": 1, "hold": True})
    frozen = worker("writes")
    eventually(started)
    frozen.signal(signal.SIGSTOP)
    (tmp_path / "go").touch()
    other = worker("writes")
    eventually(lambda: jobs.counts() == IDLE)
    assert other.stop() == 0

    frozen.signal(signal.SIGCONT)
    send({"n": 2})
    eventually(lambda: jobs.counts() == IDLE)
    assert paid() == [1, 2]


def test_a_job_that_blocks_the_loop_for_several_leases_runs_once(redis, worker, started):
    for process in [worker(), worker()]:
        process.wait_for_log("pipeline started")
    send({"n": 1, "block": 5})
    eventually(lambda: jobs.counts() == IDLE)
    assert len(started()) == 1


def test_a_redis_restart_costs_no_job_and_is_logged_once(own_redis, worker, started, tmp_path):
    send({"n": 1, "hold": True}, *({"n": n} for n in range(2, 10)))
    process = worker()
    eventually(lambda: jobs.counts() == barrow.Counts(0, 1, 0, 0, False))
    own_redis.kill()
    process.wait_for_log("store is down")
    (tmp_path / "go").touch()
    own_redis.start()
    process.wait_for_log("store is back")
    send({"n": 10})
    eventually(lambda: jobs.counts() == IDLE)
    assert Counter((n, attempt) for n, _, attempt, _ in started()) == {(str(n), "1"): 1 for n in range(1, 11)}
    assert len(process.logs("store is")) == 2


def test_a_worker_that_starts_without_redis_waits_for_it_and_still_stops(worker):
    process = worker()
    process.wait_for_log("store is down")
    assert process.stop() == 0


def test_a_message_that_kills_its_worker_ends_dead_and_its_neighbours_finish(redis, worker, started):
    send({"n": 1}, {"n": 2, "crash": True}, {"n": 3})
    process = worker(BARROW_LEASE_SECONDS=1)
    while jobs.counts() != barrow.Counts(0, 0, 0, 1, False):
        eventually(lambda: not process.running or jobs.counts() == barrow.Counts(0, 0, 0, 1, False))  # noqa: B023
        process = process if process.running else worker(BARROW_LEASE_SECONDS=1)
    (letter,) = jobs.dead_letters()
    assert (json.loads(letter.body)["n"], letter.crashes) == (2, 5)
    assert {n for n, *_ in started()} == {"1", "2", "3"}

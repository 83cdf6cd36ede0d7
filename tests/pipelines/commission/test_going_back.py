"""Recharges that barrow accepted and a Go server consumed."""

import json
from datetime import UTC, datetime

import pytest

import barrow
from barrow.engine import outbox
from barrow.engine.outcomes import Dead, Retry
from barrow.pipelines import commission
from barrow.pipelines.commission import held, pipeline, tasks, upkeep
from barrow_domain.commission import accepted, periods
from tests.support.commission import QUEUE, TABLE, GoService, a_minute_passes, count, payload, total, waiting
from tests.support.serving import run_until_idle

MONTH = periods.current(datetime.now(UTC))
EVENTS = [f"order-{number}" for number in range(10)]


def accept(*events):
    for event in events:
        commission.recharge(1, 1, 100, event_id=event)


async def barrow_returns(go):
    a_minute_passes(go)
    await pipeline.resend.run_now()
    await run_until_idle(commission.build())


def causes():
    return {each.event_id: each.cause for each in held.recharges()}


async def test_what_a_go_server_counted_is_held_and_not_counted_again(go, redis):
    accept("before")
    await run_until_idle(commission.build())
    accept(*EVENTS)
    go.serve()
    accept("after")
    await run_until_idle(commission.build())
    await barrow_returns(go)

    assert (total(), list(causes())) == ((12, 1200), EVENTS)
    assert "another Asynq server" in causes()["order-0"]
    assert not redis.exists(QUEUE + "barrow:tracked")


async def test_a_held_recharge_stays_held_through_a_repeated_call_and_the_loss_of_redis(go, redis):
    accept("a")
    go.execute("update barrow_commission_accepted set error = 'denied', sent_at = sent_at - 3600")
    go.serve()
    await barrow_returns(go)
    redis.flushall()
    accept("a")
    go.execute("update barrow_commission_accepted set sent_at = 0")
    await pipeline.resend.run_now()

    assert (waiting(), list(causes())) == (0, ["a"])


async def test_a_released_recharge_counts_once_and_a_dropped_one_never(go, redis):
    accept("counted")
    go.serve()
    accept("thrown away")
    redis.delete(f"{QUEUE}t:{redis.rpop(QUEUE + 'pending').decode()}")
    redis.incr(QUEUE + "processed")
    await barrow_returns(go)

    assert (held.drop(["counted"]).count, held.release(["thrown away", "counted"]).count) == (1, 1)
    accept("counted", "thrown away")
    await barrow_returns(go)
    assert (total(), go.execute("select * from barrow_commission_accepted")) == ((2, 200), [])


@pytest.mark.parametrize("barrow_counted", ["never", "before", "after"])
async def test_it_is_held_if_redis_lost_everything_after_go_had_saved_its_total(barrow_counted, go, redis):
    if barrow_counted == "before":
        accept("other")
        await run_until_idle(commission.build())
    accept("a")
    go.serve()
    go.save(1, *go.hash(1, MONTH), MONTH)
    go.execute(f"update {TABLE} set updated_at = '2000-01-01'")
    redis.flushall()
    if barrow_counted == "after":
        accept("other")
        await run_until_idle(commission.build())
    commission.recharge(2, 1, 100)
    redis.flushall()
    await barrow_returns(go)

    assert (total(), total(2)) == ((1, 100) if barrow_counted == "never" else (2, 200), (1, 100))
    assert list(causes()) == ["a"]
    assert "changed this allocation's totals" in causes()["a"]


def reset(go):
    go.save(1, 0, 0, MONTH)


def deleted(go):
    go.execute(f"delete from {TABLE}")


def archived(go):
    go.save(1, *go.hash(1, MONTH), MONTH, "completed")


def refunded(go):
    go.save(1, 5, 500, MONTH)


@pytest.mark.parametrize("begun_by", ["go", "barrow"])
@pytest.mark.parametrize("meanwhile", [reset, deleted, archived, refunded])
async def test_it_is_held_whatever_became_of_the_total_that_go_counted_it_in(meanwhile, begun_by, go, redis):
    if begun_by == "go":
        go.add(1, 5, 500, MONTH)
    else:
        count((1, 5, 500), now=pipeline.now())
    upkeep.sync(pipeline.now())
    accept("a")
    go.serve()
    go.save(1, *go.hash(1, MONTH), MONTH)
    meanwhile(go)
    redis.flushall()
    a_minute_passes(go)
    await pipeline.resend.run_now()

    assert (waiting(), list(causes())) == (0, ["a"])


@pytest.mark.parametrize("sale", [(0, 100), (1, 0)])
async def test_either_figure_shows_that_go_counted_it(sale, go, redis):
    commission.recharge(1, *sale, event_id="a")
    go.serve()
    redis.delete(*redis.keys("asynq:*"))
    await barrow_returns(go)

    assert (total(), list(causes())) == (sale, ["a"])


async def test_it_is_held_if_go_counted_it_in_a_month_that_has_begun_since(go, redis, monkeypatch):
    accept("a")
    go.save(1, 1, 100, later := periods.after(MONTH))
    redis.flushall()
    monkeypatch.setattr(pipeline, "now", lambda: periods.start(later, UTC))
    await barrow_returns(go)

    assert list(causes()) == ["a"]


@pytest.mark.parametrize("only_in", ["the row", "a rebuilt hash"])
async def test_what_go_added_is_not_lost_in_what_barrow_counts_on_its_return(only_in, go, redis):
    count((1, 1, 100), now=pipeline.now())
    redis.flushall()
    (go.save if only_in == "the row" else go.add)(1, 2, 200, MONTH)
    accept("a")
    await run_until_idle(commission.build())

    assert total() == (3, 300)


@pytest.mark.parametrize("repeated", [False, True])
async def test_a_failed_recharge_that_go_may_have_counted_is_not_tried_again(repeated, go):
    accept("a")
    worker = tasks.source().consumer()
    await worker.settle([(claim, Dead("denied")) for claim in await worker.receive(1)])
    with barrow.transaction() as db:
        accepted.note_failure(db, "a", "denied")
    go.add(1, 1, 100, MONTH)
    if repeated:
        accept("a")
    else:
        go.execute("update barrow_commission_accepted set sent_at = sent_at - 3600")
    await barrow_returns(go)

    assert (total(), list(causes())) == ((1, 100), ["a"])


async def test_go_gets_no_second_task_for_a_recharge_that_is_counted_or_in_the_outbox(go, database):
    accept("counted")
    await run_until_idle(commission.build())
    with database.begin() as db:
        commission.recharge(1, 1, 100, db=db)
    a_minute_passes(go)
    await pipeline.resend.run_now()
    outbox.send(tasks.source())
    accept("counted")
    go.serve()

    assert total() == (2, 200)


async def test_barrows_own_counting_syncing_and_archiving_hold_nothing(go, redis):
    last_month = periods.end(periods.before(MONTH), UTC)
    go.save(1, 5, 500, MONTH)
    commission.recharge(1, 1, 100, event_id="a", occurred_at=last_month)
    go.execute("update barrow_commission_accepted set error = 'denied', sent_at = 0")
    redis.flushall()
    for _ in range(2):
        count((1, 1, 100), (1, 1, 100, None, last_month), now=last_month)
        count((1, 1, 100), now=pipeline.now())
        upkeep.sync(pipeline.now())
    assert upkeep.archive(pipeline.now()) == 1
    await barrow_returns(go)

    assert (total(), causes()) == ((8, 800), {})


async def test_a_lost_recharge_of_an_earlier_barrow_is_sent_again_only_into_barrows_own_total(go, redis):
    count((1, 1, 100), now=pipeline.now())
    upkeep.sync(pipeline.now())
    accept("ours")
    commission.recharge(2, 1, 100, event_id="theirs")
    go.save(2, 1, 100, MONTH)
    go.execute("update barrow_commission_accepted set accepted_at = null, traces = null")
    go.execute("update barrow_commission_ledger set syncs = null")
    count((1, 1, 100), now=pipeline.now())
    redis.flushall()
    await barrow_returns(go)

    assert (total(), total(2), list(causes())) == ((3, 300), (1, 100), ["theirs"])


async def test_a_recharge_that_an_earlier_barrow_sent_untracked_is_held_too(go, redis):
    accept("a")
    go.execute("update barrow_commission_accepted set accepted_at = null, traces = null")
    redis.delete(QUEUE + "barrow:tracked")
    go.serve()
    await barrow_returns(go)

    assert (total(), list(causes())) == ((1, 100), ["a"])


@pytest.mark.parametrize("lost", ["everything", "the task"])
async def test_a_task_that_redis_lost_is_sent_again_in_a_month_that_go_began(lost, go, redis):
    tasks.source().send([payload(1), payload(2)])
    go.serve()
    upkeep.sync(pipeline.now())
    accept("first")
    await run_until_idle(commission.build())
    accept("lost")
    commission.recharge(2, 1, 100)
    upkeep.sync(pipeline.now())
    redis.delete(*redis.keys("*" if lost == "everything" else QUEUE + "t:*"), QUEUE + "pending")
    await barrow_returns(go)

    assert (total(), total(2), causes()) == ((3, 300), (2, 200), {})


async def test_no_second_task_is_sent_while_the_first_runs_or_waits_for_a_retry(go):
    accept("retrying", "running")
    worker = tasks.source().consumer()
    first, _ = await worker.receive(2)
    await worker.settle([(first, Retry(600, "denied"))])
    a_minute_passes(go)
    await pipeline.resend.run_now()

    assert (waiting(), causes()) == (0, {})


async def test_a_held_recharge_keeps_its_month_open_until_an_admin_decides(go):
    last_month = periods.before(MONTH)
    commission.recharge(1, 1, 100, event_id="a", occurred_at=periods.end(last_month, UTC))
    go.serve()
    await barrow_returns(go)
    upkeep.archive(pipeline.now())
    assert commission.stats(1, last_month).status == "active"

    held.drop(["a"])
    upkeep.archive(pipeline.now())
    assert commission.stats(1, last_month).status == "completed"


async def test_the_commands_list_release_and_drop(redis, sqlite, spawn):
    def command(*words):
        process = spawn("barrow", "commission", *words, BARROW_LOG_LEVEL="error")
        return process.wait(), process.output

    go = GoService(redis, sqlite)
    accept("a", "b", "c")
    go.serve()
    await barrow_returns(go)

    assert "another Asynq server" in command("held")[1]
    assert command("release", "--id", "a", "--id", "z")[0] == 1
    assert command("release", "--id", "a") == (0, "Released 1 held recharge.\n")
    assert [each["eventId"] for each in json.loads(command("held", "--json")[1])] == ["b", "c"]
    assert command("drop", "--all") == (0, "Dropped 2 held recharges.\n")
    assert (waiting(), causes()) == (1, {})

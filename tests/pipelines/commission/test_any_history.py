"""Random histories on real stores. Around each of barrow's calls to a store, anything else may happen."""

import random
from collections import defaultdict
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

import barrow
from barrow.database import database
from barrow.engine import inbox
from barrow.pipelines import commission
from barrow.pipelines.commission import totals, upkeep
from barrow_domain.commission import closing
from barrow_domain.commission.values import Recharge
from tests.support.commission import read

ZONES = ["UTC", "Asia/Shanghai", "America/New_York", "Pacific/Kiritimati", "Asia/Kathmandu"]
ALLOCATIONS = range(4)


class Crash(Exception):
    pass


class History:
    def __init__(self, seed, go):
        self.random, self.go = random.Random(seed), go
        self.zone = ZoneInfo(ZONES[seed % len(ZONES)])
        self.clock = datetime(2096, 1, 31, 23, tzinfo=self.zone).astimezone(UTC)
        self.sales = defaultdict(list)  # by key: (count, amount, the task), of all that has committed
        self.tasks, self.done, self.events, self.ours = {}, {"go"}, set(), set()
        self.snapshot, self.completed = {}, {}
        self.depth, self.in_transaction, self.calm = 0, False, False

    @property
    def now(self):
        return self.clock.astimezone(self.zone)

    def step(self):
        actions = {
            self.recharge: 8,
            self.redeliver: 2,
            self.read: 6,
            self.go_adds: 2,
            self.lose_hashes: 2,
            self.roll_back: 1,
            self.pass_time: 1,
            lambda: upkeep.sync(self.now): 2,
            lambda: upkeep.archive(self.now): 0.7,
        }
        self.depth += 1
        with suppress(Crash):
            self.random.choices(list(actions), list(actions.values()))[0]()
        self.depth -= 1

    @contextmanager
    def disturbed(self, reach, **options):
        """Stands in for `barrow.transaction` and `barrow.redis_client`."""
        outer = self.in_transaction
        self.interrupt()
        try:
            with reach(**options) as store:
                self.in_transaction = True
                yield store
                self.interrupt()
        finally:
            self.in_transaction = outer
        self.interrupt()

    def interrupt(self):
        if not self.calm and self.random.random() < 0.02:
            raise Crash
        while (
            not self.calm and not self.in_transaction and self.random.random() < (0, 0.2, 0.04, 0)[self.depth]
        ):
            self.step()

    def recharge(self):
        pick, first = self.random.choice, len(self.tasks)
        for number in range(first, first + self.random.randint(1, 4)):
            event = pick([None, f"event-{self.random.randrange(60)}"])
            when = pick([None, None, self.clock + timedelta(hours=self.random.uniform(-30, 3))])
            amount = self.random.randrange(2**55)
            self.tasks[f"task-{number}"] = Recharge(pick(ALLOCATIONS), pick([0, 1, 2]), amount, event, when)
        self.deliver(list(self.tasks)[first:])

    def redeliver(self):
        self.deliver(self.random.sample(list(self.tasks), min(3, len(self.tasks))))

    def deliver(self, ids):
        now, new, closed = self.now, [], None
        with barrow.transaction() as db:
            query = inbox.record(database(), commission.build().source, [barrow.Job(i, None) for i in ids])
            recorded = db.scalars(*query).all()
            new, closed = [each for each in ids if each in recorded], closing.last_closed(db)
            totals.count(db, [self.tasks[each] for each in new], now)
            db.after_commit.append(partial(self.expect, new, now, closed))
        totals.publish({self.tasks[each].allocation_id for each in ids}, now)
        self.done.update(ids)

    def expect(self, ids, now, closed):
        for task_id in ids:
            task = self.tasks[task_id]
            if task.event_id not in self.events:
                self.events.add(task.event_id or task_id)
                period = f"{(task.occurred_at or now).astimezone(self.zone):%Y-%m}"
                if period <= closed:
                    first_open = datetime.strptime(closed, "%Y-%m") + timedelta(days=31)
                    period = max(f"{now:%Y-%m}", f"{first_open:%Y-%m}")
                self.sales[task.allocation_id, period].append((task.sales_count, task.sales_amount, task_id))
                self.ours.add((task.allocation_id, period))

    def total(self, key, only_done=False):
        sales = [each for each in self.sales.get(key, []) if not only_done or each[2] in self.done]
        return sum(each[0] for each in sales), sum(each[1] for each in sales)

    def read(self):
        month = self.now - timedelta(days=self.random.choice([0, 0, 0, 20]))
        key = (self.random.choice(ALLOCATIONS), f"{month:%Y-%m}")
        least = self.total(key, only_done=True)
        answer = read(*key, self.now)
        assert all(low <= got <= high for low, got, high in zip(least, answer, self.total(key), strict=False))

    def go_adds(self):
        key = (self.random.choice(ALLOCATIONS), f"{self.now:%Y-%m}")
        if key not in self.ours:
            so_far = self.total(key) if self.go.hash(*key) is None else (0, 0)  # loaded from its row
            self.go.add(key[0], so_far[0] + 1, so_far[1] + 1000, key[1])
            self.sales[key].append((1, 1000, "go"))

    def lose_hashes(self):
        rows = self.go.rows()
        for key in sorted(self.sales.keys() - self.ours):  # these are only as safe as Go's last sync
            if "completed" not in rows.get(key, ()):
                self.go.save(key[0], *self.total(key), key[1])
        names = {key: "commission:stats:{}:{}".format(*key) for key in self.ours}
        self.snapshot = {name: self.go.redis.dump(name) for name in names.values()}
        self.go.redis.flushall()

    def roll_back(self):
        for name, value in self.snapshot.items():
            if value:
                self.go.redis.restore(name, 0, value, replace=True)
        self.clock += timedelta(seconds=totals.BELIEVED_SECONDS)

    def pass_time(self):
        next_month = (self.now.replace(day=1) + timedelta(days=32)).replace(day=1, hour=0, minute=0, second=0)
        near_its_end = next_month.astimezone(UTC) + timedelta(seconds=self.random.choice([-1, 0, 1]))
        if self.now.month < 4:  # events are forgotten later on
            self.clock = max(self.clock, near_its_end)

    def check_completed_rows(self):
        for key, (*total, status) in self.go.rows().items():
            if status == "completed":
                assert tuple(total) == self.completed.setdefault(key, self.total(key)) == self.total(key)


@pytest.mark.parametrize("seed", range(5))
def test_the_totals_always_equal_the_sum_of_the_recharges(seed, go, monkeypatch):
    history = History(seed, go)
    monkeypatch.setattr(barrow, "transaction", partial(history.disturbed, barrow.transaction))
    monkeypatch.setattr(barrow, "redis_client", partial(history.disturbed, barrow.redis_client))

    for _ in range(60):
        history.step()
        history.check_completed_rows()

    history.calm = True
    history.deliver(list(history.tasks))
    expected = {key: history.total(key) for key in history.sales}
    assert {key: read(*key, history.now)[:2] for key in expected} == expected
    upkeep.archive(history.now + timedelta(days=70))
    assert {key: row for key, row in go.rows().items() if key in expected or row[:2] != (0, 0)} == {
        key: (*total, "completed") for key, total in expected.items()
    }
    assert go.redis.keys("commission:stats:*") == []

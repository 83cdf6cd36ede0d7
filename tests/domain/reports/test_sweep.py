import pytest

from barrow_domain.reports import regeneration, sweep
from tests.support.reports import NOW


@pytest.fixture
def records(records):
    records.add(1)  # stuck before barrow came
    records.run(sweep.set_aside_earlier_records)
    return records


def swept(records, stuck_seconds=0, pending=()):
    return records.run(sweep.take_stuck, stuck_seconds, pending)


def test_a_record_is_noted_first_and_queued_only_after_the_time(records):
    records.add(41)
    records.run(sweep.set_aside_earlier_records)  # a restart sets nothing more aside
    assert swept(records) == {}
    assert swept(records, stuck_seconds=600) == {}
    assert swept(records) == {41: 0}


def test_a_record_is_queued_once_per_generation(records):
    records.add(41)
    assert [swept(records) for _ in range(4)] == [{}, {41: 0}, {}, {}]
    records.run(regeneration.regenerate, [1, 41], NOW)
    assert [swept(records) for _ in range(4)] == [{}, {1: 1, 41: 1}, {}, {}]


def test_a_record_that_moved_on_or_awaits_a_retry_is_not_queued(records):
    records.add(41, 42, 43, 44)
    swept(records)
    records.change(41, status=4)
    records.change(42, status=5)
    records.change(43, is_deleted=True)
    assert swept(records, pending={44}) == {}
    assert swept(records) == {44: 0}


def test_a_run_queues_a_thousand_at_most(records):
    records.add(*range(2, 1502), answers={})
    assert [len(swept(records)) for _ in range(4)] == [0, 1000, 500, 0]

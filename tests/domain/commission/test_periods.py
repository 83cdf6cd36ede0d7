from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from barrow_domain.commission import periods


def test_a_moment_falls_in_the_month_of_the_zone():
    moment = datetime(2026, 1, 31, 16, tzinfo=UTC)
    assert [periods.of(moment, zone) for zone in (UTC, ZoneInfo("Asia/Shanghai"))] == ["2026-01", "2026-02"]


def test_months_follow_each_other_across_years():
    assert (periods.after("2026-12"), periods.after("2026-11")) == ("2027-01", "2026-12")
    assert (periods.before("2027-01"), periods.before("2026-12")) == ("2026-12", "2026-11")


@pytest.mark.parametrize(
    ("period", "zone", "end", "expiry"),
    [
        ("2026-01", "Asia/Shanghai", "2026-01-31T23:59:59+08:00", "2026-02-07T23:59:59+08:00"),
        ("2028-02", "UTC", "2028-02-29T23:59:59+00:00", "2028-03-07T23:59:59+00:00"),
        ("2026-10", "America/New_York", "2026-10-31T23:59:59-04:00", "2026-11-07T23:59:59-05:00"),
        ("2024-10", "Africa/Cairo", "2024-10-31T23:59:59+02:00", "2024-11-07T23:59:59+02:00"),
    ],
)
def test_a_period_ends_with_its_last_second_and_expires_a_week_later(period, zone, end, expiry):
    assert periods.end(period, ZoneInfo(zone)).isoformat() == end
    assert periods.expiry(period, ZoneInfo(zone)).isoformat() == expiry

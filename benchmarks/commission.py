"""What is particular to measuring commission: its totals in Redis, and its sync."""

import time
from contextlib import suppress

import psutil

from benchmarks import measures
from benchmarks.measures import PEAK_RSS, Figure, Figures
from benchmarks.sides import BARROW_COMMAND
from benchmarks.trial import Trial, TrialFailed

INSERTING = Figure("new rows", "keys/s", more_is_better=True)
UPDATING = Figure("changed rows", "keys/s", more_is_better=True)

_PERIOD = "2096-01"


def drain(trial: Trial) -> Figures:
    """The usual measure checks the database. End to end, the hashes must be right as well."""
    figures = measures.drain(trial)
    keys = set(trial.redis.scan_iter("commission:stats:*", count=1000))
    if (found := sum(int(trial.redis.hget(key, "total_amount")) for key in keys)) != sum(
        range(trial.case.jobs)
    ):
        raise TrialFailed(f"the hashes add up to {found}, not {sum(range(trial.case.jobs))}")
    return figures


def sync(trial: Trial) -> Figures:
    """One key for each job, half of them in barrow's ledger. The command's start-up is not timed."""
    start_up, _ = _run_sync(trial, expected=0)
    keys, rates, sizes = trial.case.jobs, [], []
    for expected in (keys, 2 * keys):
        _add_a_sale_to_each(trial)
        seconds, size = _run_sync(trial, expected)
        rates.append(keys / (seconds - start_up))
        sizes.append(size)
    return {INSERTING: rates[0], UPDATING: rates[1], PEAK_RSS: max(sizes) / 1e6}


def _add_a_sale_to_each(trial: Trial) -> None:
    commands = trial.redis.pipeline(transaction=False)
    for allocation_id in range(trial.case.jobs):
        commands.hincrby(f"commission:stats:{allocation_id}:{_PERIOD}", "total_count", 1)
    commands.execute()
    trial.db.execute(
        """insert into barrow_commission_ledger select id, %s, 0, 0, 1, 0
           from generate_series(0, %s - 1, 2) id on conflict do nothing""",
        [_PERIOD, trial.case.jobs],
    )


def _run_sync(trial: Trial, expected: int) -> tuple[float, int]:
    """Its seconds and its highest RSS."""
    started, size = time.monotonic(), 0
    command = trial.start([BARROW_COMMAND, "trigger", "commission-sync"])
    while command.running:
        with suppress(psutil.Error):
            size = max(size, psutil.Process(command.pid).memory_info().rss)
        time.sleep(0.01)
    seconds = time.monotonic() - started
    query = "select coalesce(sum(total_count), 0) from tb_shop_series_commission_stats"
    if command.wait() or trial.db.execute(query).fetchone() != (expected,):
        raise TrialFailed(f"the rows do not add up to {expected}:\n{command.output[-2000:]}")
    return seconds, size

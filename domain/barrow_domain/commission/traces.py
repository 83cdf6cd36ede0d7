"""Proving that no other program counted a recharge: its totals bear the traces that they bore at acceptance.

Another program's word, such as a row's `updated_at`, proves nothing. `now` is in the zone of the periods.
"""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from barrow_domain.commission import periods, standing
from barrow_domain.commission.accepted import Entry
from barrow_domain.commission.standing import Standing
from barrow_domain.commission.values import NO_SALES, Key, Recharge, Trace

Traces = dict[Key, Trace | None]  # None: nothing was noted

_decode = msgspec.json.Decoder(list[tuple[Key, Trace]]).decode


def note(db: Connection, recharge: Recharge, now: datetime) -> str:
    """What to keep with a recharge that is accepted now."""
    known = standing.of(db, _keys(recharge, now, now))
    return msgspec.json.encode([(key, each.trace) for key, each in known.items()]).decode()


def at_acceptance(entry: Entry, recharge: Recharge, now: datetime) -> Traces:
    """For each total in which another program may have counted it by now."""
    since = datetime.fromtimestamp(entry.accepted_at, now.tzinfo)
    if entry.traces is None:  # and `since` is only when it was last sent
        return dict.fromkeys(_keys(recharge, min(since, recharge.occurred_at or since), now))
    # A month that has begun since then had no traces.
    return {**dict.fromkeys(_keys(recharge, since, now), Trace()), **dict(_decode(entry.traces))}


def unchanged(earlier: Traces, known: Mapping[Key, Standing]) -> bool:
    """Where nothing was noted, the proof is that barrow counted the whole total."""
    return all(
        known[key].trace.sales == NO_SALES if trace is None else known[key].trace == trace
        for key, trace in earlier.items()
    )


def _keys(recharge: Recharge, since: datetime, now: datetime) -> set[Key]:
    """Another server may go by the recharge's time, or by its own clock."""
    by_clock = periods.between(periods.of(since, now.tzinfo), periods.current(now))
    own = periods.of(recharge.occurred_at or since, now.tzinfo)
    return {Key(recharge.allocation_id, period) for period in (own, *by_clock)}

"""A Redis list as one worker sees it."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from barrow.engine.jobs import Claim
from barrow.engine.outcomes import DONE, Dead, Outcome, Retry
from barrow.sources.leases.consumer import LeasedConsumer, Membership, Outcomes
from barrow.sources.redis_list.entries import Cause, claim_from, script, ticket


class ListConsumer(LeasedConsumer):
    def __init__(self, key: str, bare: bool, pushed: str) -> None:
        super().__init__(script, key, own=f"{{{key}}}:", inlet=key, options=[pushed])
        self._bare = bare

    def _read_claims(self, member: Membership, reply: Any) -> list[Claim]:
        entries, fresh = reply
        name, first = member.name, member.claimed + 1
        claims = [claim_from(entry, name, number) for number, entry in enumerate(entries, first)]
        claims += [Claim(f"{name}-{n}", body, name, n) for n, body in enumerate(fresh, first + len(entries))]
        member.claimed += len(claims)
        return claims

    def _write_outcomes(self, name: str, outcomes: Outcomes) -> list[object]:
        done = [claim.receipt for claim, outcome in outcomes if outcome is DONE and claim.worker == name]
        rest = [pair for pair in outcomes if pair[1] is not DONE and pair[0].worker == name]
        rest.sort(key=lambda pair: -pair[0].receipt)  # the last one handed back is the next one taken
        moves = [field for claim, outcome in rest for field in (claim.receipt, *self._move(claim, outcome))]
        return [msgspec.msgpack.encode(done), *moves]

    def _move(self, claim: Claim, outcome: Outcome) -> tuple[str, str, float | str, bytes, str | bytes]:
        match outcome:
            case Retry(after, error, spent, body):
                bare = self._bare and body is not None
                renewed = (
                    f"{claim.worker}-{claim.receipt}"
                    if bare
                    else ticket(claim.id, claim.attempt + spent, claim.crashes)
                )
                return "retry", renewed, float(after), body or b"", error
            case Dead(error, traceback):
                cause = Cause(claim.id, error, traceback, claim.attempt, claim.crashes, datetime.now(UTC))
                return "dead", claim.id, "", b"", msgspec.json.encode(cause)
            case _:
                return "release", ticket(claim.id, claim.attempt, claim.crashes), "", b"", ""

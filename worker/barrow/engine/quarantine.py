"""Jobs that were there when workers died run alone, so that the one at fault takes no other with it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager

import structlog

from barrow.engine.holdings import Holdings
from barrow.engine.jobs import Claim
from barrow.errors import Reject

log = structlog.get_logger()

SUSPECT_CRASHES = 2
FATAL_CRASHES = SUSPECT_CRASHES + 3


class KilledItsWorker(Reject):
    pass


class Quarantine:
    """One for all the pipelines of a worker."""

    def __init__(self) -> None:
        self._everyone: list[Holdings] = []
        self._closings: ExitStack | None = None

    def enrol(self, holdings: Holdings) -> None:
        self._everyone.append(holdings)
        if self._closings:
            self._closings.enter_context(holdings.closed())

    async def screen(
        self, claims: list[Claim], holdings: Holdings, receive: Callable[[int], Awaitable[list[Claim]]]
    ) -> list[Claim]:
        """Run the suspects among these claims and those that follow, and return the first harmless ones."""
        if self._closings or not _first_suspect(claims):  # closed holdings will hand them back
            return claims
        with self._closed_but(holdings):
            while suspect := _first_suspect(claims):
                claims.remove(suspect)
                holdings.hold(claims)
                holdings.hand_back(claims)
                holdings.release_excess(keep=0)
                await self._run_alone(suspect, holdings)
                await holdings.room()
                claims = await receive(1)
        return claims

    async def _run_alone(self, suspect: Claim, holdings: Holdings) -> None:
        if suspect.crashes >= FATAL_CRASHES:
            holdings.hold([suspect])
            holdings.refuse(suspect, KilledItsWorker(f"its worker died {suspect.crashes} times while it ran"))
        else:
            for anyone in self._everyone:
                await anyone.until_empty()
            log.warning(
                "job runs alone, since workers died holding it", id=suspect.id, crashes=suspect.crashes
            )
            holdings.admit([suspect])
        await holdings.until_empty()

    @contextmanager
    def _closed_but(self, holdings: Holdings) -> Iterator[None]:
        with ExitStack() as self._closings:
            for other in self._everyone:
                if other is not holdings:
                    self._closings.enter_context(other.closed())
            try:
                yield
            finally:
                self._closings = None


def _first_suspect(claims: list[Claim]) -> Claim | None:
    for claim in claims:
        if claim.crashes >= SUSPECT_CRASHES:
            return claim
    return None

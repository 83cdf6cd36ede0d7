"""How a queue is consumed, and so how long a message stays hidden after each outcome."""

from dataclasses import dataclass

from barrow.engine.outcomes import Dead, Outcome, Retry

_LONG_REST_SECONDS = 600


@dataclass(frozen=True)
class Policy:
    visibility: int
    ordered: bool
    redeliver: bool
    idle_pause: float
    fifo: bool

    @property
    def rest(self) -> float:
        """For a message that stays in SQS without running. One that blocks a group is seen sooner."""
        return self.visibility if self.fifo or self.redeliver else max(self.visibility, _LONG_REST_SECONDS)

    def hiding_after(self, outcome: Outcome) -> float:
        match outcome:
            case Retry(after):
                return after
            case Dead():
                return self.rest
            case _:
                return 0

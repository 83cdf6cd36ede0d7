"""How a job ends, as data. Deciding is pure; storing the outcome is the source's job."""

import traceback
from typing import Protocol

from msgspec import Struct

from barrow.errors import BarrowError, Disrupted, Postpone, Reject, Unavailable, checked_delay
from barrow.redaction import CUT, redact

_ERROR_CHARACTERS = 2_000
_TRACEBACK_CHARACTERS = 8_000


class Done(Struct, frozen=True):
    pass


class Retry(Struct, frozen=True):
    after: float
    error: str
    spent: bool = True  # whether this run used up an attempt
    body: bytes | None = None  # replaces the message, if that counts its own attempts


class Dead(Struct, frozen=True):
    error: str
    traceback: str = ""


class Released(Struct, frozen=True):
    """Handed back, to be taken next, with no attempt spent."""


Outcome = Done | Retry | Dead | Released
DONE, RELEASED = Done(), Released()


class TimedOut(BarrowError):
    pass


class Cancelled(Reject):
    def __init__(self) -> None:
        super().__init__("an admin cancelled it")


class Withdrawn(BarrowError):
    """The worker is stopping, or has lost its claim. That is no fault of the job."""


class RetryPolicy(Protocol):
    def delay(self, attempt: int) -> float | None:
        """Seconds to wait after this attempt failed, or None if it was the last."""


class Backoff:
    """One retry per delay, in seconds. With `forever`, the last delay repeats."""

    def __init__(self, *delays: float, forever: bool = False) -> None:
        if forever and not delays:
            raise ValueError("Backoff(forever=True) needs a delay to repeat")
        self.delays = tuple(map(checked_delay, delays))
        self.forever = forever

    def delay(self, attempt: int) -> float | None:
        if attempt <= len(self.delays):
            return self.delays[attempt - 1]
        return self.delays[-1] if self.forever else None


def decide(error: BaseException, attempt: int, retry: RetryPolicy) -> Outcome:
    """The outcome of a job that ended with this error."""
    if isinstance(error, Withdrawn) or is_outage(error):
        return RELEASED
    if isinstance(error, Postpone):
        return Retry(error.seconds, describe(error), spent=False)
    delay = None if isinstance(error, Reject) else retry.delay(attempt)
    return (
        Dead(describe(error), trace(error)) if delay is None else Retry(checked_delay(delay), describe(error))
    )


def is_outage(error: BaseException) -> bool:
    return isinstance(error, Unavailable) and not isinstance(error, Disrupted)


def unwrap(error: BaseException) -> BaseException:
    """The one error inside a handler's task groups, if there is only one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "(its text could not be read)"
    name = type(error).__name__
    return _storable(f"{name}: {text}" if text else name, _ERROR_CHARACTERS)


def trace(error: BaseException) -> str:
    """The traceback from the handler on: the engine's frames above it are always the same."""
    if (frames := error.__traceback__) is None:
        return ""
    while frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return _storable("".join(traceback.format_exception(type(error), error, frames)), _TRACEBACK_CHARACTERS)


def _storable(text: str, limit: int) -> str:
    """Free of secrets. Also short, valid UTF-8, and free of NUL, so that every store takes it."""
    text = redact(text)  # first, since a secret that is cut in two cannot be recognised
    if len(text) > limit:
        text = f"{text[: limit // 2]}{CUT}{text[-limit // 2 :]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()

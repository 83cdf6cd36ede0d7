"""The errors that barrow raises, and the ones a handler raises to steer its job."""


class BarrowError(Exception):
    """A problem that its one line of text explains: the cause, and what to do."""


class ConfigError(BarrowError):
    """A setting, a table or a pipeline's definition is wrong."""


class Unavailable(BarrowError):
    """A store cannot serve now. A job that ends with this waits, and spends no attempt."""

    def __init__(self, store: str, cause: object) -> None:
        super().__init__(f"{store} is unavailable: {' '.join(str(cause).split())}")
        self.store = store


class Reject(BarrowError):
    """The message can never succeed: make it a dead letter now, without the remaining retries."""


class BadMessage(Reject):
    """Bytes that cannot be read as the expected type."""


class Postpone(Exception):
    """Run this job again after `seconds`, without spending an attempt."""

    def __init__(self, seconds: float, reason: str = "postponed") -> None:
        super().__init__(reason)
        self.seconds = seconds

"""Things that jobs share, such as an HTTP client: opened before the first job, and closed after the drain."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, TypeVar

from barrow.errors import ConfigError

T = TypeVar("T")


class Resource(Generic[T]):
    def __init__(self, name: str, open: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self.name, self.open = name, open
        self._values: list[T] = []

    @property
    def value(self) -> T:
        if not self._values:
            raise ConfigError(f"{self.name} is not open: give the pipeline resources=[{self.name}]")
        return self._values[-1]

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self.open() as value:
            self._values.append(value)
            try:
                yield
            finally:
                self._values.pop()


def resource(function: Callable[[], AsyncIterator[T]]) -> Resource[T]:
    """Declare a resource by a function that opens it, yields it once, and closes it."""
    return Resource(function.__name__, asynccontextmanager(function))

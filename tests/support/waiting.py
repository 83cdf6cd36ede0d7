"""Waiting on a condition, so that no test has to guess how long something takes."""

import time

import anyio

_POLL_SECONDS = 0.02


def eventually(condition, timeout=30, pause=_POLL_SECONDS):
    """Call `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, _never(condition, timeout)
        time.sleep(pause)
    return result


async def eventually_async(condition, timeout=30):
    """The same on the event loop's clock, which may be a virtual one. `condition` is a plain function."""
    deadline = anyio.current_time() + timeout
    while not (result := condition()):
        assert anyio.current_time() < deadline, _never(condition, timeout)
        await anyio.sleep(_POLL_SECONDS)
    return result


def _never(condition, timeout):
    return f"{condition!r} did not come true within {timeout} s"

"""The operations on dead messages, fitted to one request each."""

import time
from contextlib import closing
from typing import Any

from barrow import Pipeline
from barrow.operations import dead

REQUEST_SECONDS = 5


def messages(pipeline: Pipeline[Any], id: str | None, page: int, page_size: int) -> dead.DeadPage:
    """Dead messages with their errors, newest first. With `id`, that one alone, and its whole body."""
    return dead.find(pipeline, [id]) if id else dead.messages(pipeline, page, page_size)


def replay(pipeline: Pipeline[Any], **choice: Any) -> dead.Removal:
    """Queue dead messages again. While `remaining` is not 0, send it as `oldest`, with `upTo`."""
    return _remove(pipeline, "replay", **choice)


def discard(pipeline: Pipeline[Any], **choice: Any) -> dead.Removal:
    """Delete dead messages for good. While `remaining` is not 0, send it as `oldest`, with `upTo`."""
    return _remove(pipeline, "discard", **choice)


def _remove(
    pipeline: Pipeline[Any],
    action: dead.Action,
    ids: list[str] | None,
    oldest: int | None,
    all: bool,
    up_to: int | None,
) -> dead.Removal:
    if ids:
        return dead.remove_chosen(pipeline, action, ids, up_to)
    with closing(dead.remove_oldest(pipeline, action, oldest, up_to)) as steps:
        removal = next(steps)  # this takes the mark, which may be slow and must leave time for the work
        deadline = time.monotonic() + REQUEST_SECONDS
        for removal in steps:
            if removal.count and time.monotonic() > deadline:
                break
    return removal

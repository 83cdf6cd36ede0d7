"""Options that are spans of time."""

from datetime import timedelta

import pytest

import barrow
from barrow.sources.asynq.wire import TaskMessage
from tests.support.asynq import Q

HOUR = timedelta(hours=1)


def test_asynq_takes_timedeltas(redis):
    delays = [timedelta(milliseconds=50), 2]
    source = barrow.Asynq(
        "shop", "order", timeout=HOUR, retention=48 * HOUR, unique=HOUR, retry_delays=delays
    )
    source.send([b"{}"], ids=["a"])
    task = TaskMessage.FromString(redis.hget(Q + "t:a", "msg"))
    assert (task.timeout, task.retention, source.retry_delays) == (3600, 172_800, (0.05, 2))
    assert 3000 < redis.ttl(task.unique_key) <= 3600


def test_sqs_takes_timedeltas():
    source = barrow.Sqs("orders", visibility=HOUR, idle_pause=timedelta(milliseconds=500))
    assert source._policy == barrow.Sqs("orders", visibility=3600, idle_pause=0.5)._policy


@pytest.mark.parametrize("span", [timedelta(seconds=2.5), -HOUR, timedelta.max])
def test_a_span_that_the_queue_cannot_hold_is_refused(span):
    with pytest.raises(barrow.ConfigError, match="timeout"):
        barrow.Asynq("shop", "order", timeout=span)
    with pytest.raises(barrow.ConfigError, match="visibility"):
        barrow.Sqs("orders", visibility=span)

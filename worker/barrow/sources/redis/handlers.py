"""The client that handlers use, where an error may be one message's fault and not Redis's."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.sentinel import MasterNotFoundError

from barrow.errors import Disrupted
from barrow.sources.redis import STORE, client, reaching

# The states in which Redis refuses anyone's commands. A pipeline or a script may wrap these words.
_REFUSES_ALL = re.compile(
    r"(?:^|@user_script: ?\d+: -?)(?:(?:MISCONF|BUSY|NOREPLICAS|UNBLOCKED|OOM|READONLY|LOADING|MASTERDOWN) "
    r"|command not allowed when used memory|You can't write against a read only|Link with MASTER is down"
    r"|\w+ is loading the dataset|max number of clients|Transaction discarded because of: -?[A-Z]{3,} )"
)


@contextmanager
def redis_client() -> Iterator[Any]:
    """The blocking client of BARROW_REDIS_URL. Inside the block, an outage is raised as `Unavailable`.

    While Redis serves others, an error is the caller's own, and is raised as it is.
    """
    server = client()
    try:
        yield server
    except (redis.RedisError, OSError) as error:
        if _is_outage(error):
            with reaching(server):
                raise
        if isinstance(error, redis.ResponseError | redis.DataError):
            raise
        if lost := isinstance(error, redis.ConnectionError | redis.TimeoutError):
            server.connection_pool.disconnect(inuse_connections=False)  # the idle ones may be as dead
        _require_writes(server)
        if lost:
            raise Disrupted(STORE, f"it answers, but did not answer this job: {error}") from error
        raise


def _is_outage(error: Exception) -> bool:
    reply = str(error).rpartition(" of pipeline caused error: ")[2]  # before that come the job's own words
    is_reply = isinstance(error, redis.ResponseError | redis.ConnectionError)
    return isinstance(error, MasterNotFoundError) or (is_reply and bool(_REFUSES_ALL.search(reply)))


def _require_writes(server: redis.Redis) -> None:
    """Not PING, which Redis answers while a failover has paused its writes."""
    with reaching(server), suppress(redis.exceptions.NoPermissionError):
        server.delete("barrow:probe")

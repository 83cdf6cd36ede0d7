"""Telling one Redis database from another: by a random token kept with its data, and by what INFO says."""

import re
import secrets

from barrow.config import is_set, setting
from barrow.engine.source import Identity
from barrow.sources.redis import reaching
from barrow.sources.redis.url import read_url

_KEY = "barrow:identity"
# DEL comes first for a Redis that is full, which then allows the SET. INFO may be forbidden.
_IDENTIFY = """
local token = redis.call('GET', KEYS[1])
if not token then
  token = ARGV[1]
  redis.call('DEL', KEYS[1])
  redis.call('SET', KEYS[1], token)
end
local info = redis.pcall('INFO')
return {token, type(info) == 'string' and info or ''}
"""


def identify() -> Identity:
    """The term is the replication id, since a server that is promoted a second time keeps its run id."""
    where = _address()
    with reaching(key=_KEY) as server:
        token, text = server.eval(_IDENTIFY, 1, _KEY, secrets.token_hex(16))
    info = dict(re.findall(r"^(\w+):(\w+)", text.decode(errors="replace"), re.MULTILINE))
    was_replica = info.get("role") != "master" or info.get("master_replid2", "").strip("0")
    age = 0 if was_replica else int(info.get("uptime_in_seconds", 0))
    return Identity(token.decode(), where, info.get("master_replid", "")[:16], info.get("run_id", ""), age)


def place() -> str:
    """Empty in a process that names no Redis, as one that only writes to the outbox need not."""
    return _address() if is_set("redis_url") else ""


def _address() -> str:
    address = read_url(setting("redis_url"))
    servers = address.sentinels or [address.options]
    hosts = sorted(each.get("path") or f"{each.get('host')}:{each.get('port', 6379)}" for each in servers)
    parts = [",".join(hosts), address.service, str(address.options.get("db", 0))]
    return f"the Redis at {'/'.join(filter(None, parts))}"

"""Telling one Redis database from another, by a random token that is kept, and replicated, with its data."""

import secrets

from barrow.config import setting
from barrow.engine.source import Identity
from barrow.sources.redis import reaching
from barrow.sources.redis.url import read_url

_KEY = "barrow:identity"
# DEL comes first for a Redis that is full, which then allows the SET.
_READ_OR_MAKE = """
local token = redis.call('GET', KEYS[1])
if token then return token end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1])
return ARGV[1]
"""


def identify() -> Identity:
    with reaching(key=_KEY) as server:
        token = server.eval(_READ_OR_MAKE, 1, _KEY, secrets.token_hex(16))
    return Identity(token.decode(), _place())


def _place() -> str:
    address = read_url(setting("redis_url"))
    servers = address.sentinels or [address.options]
    hosts = sorted(each.get("path") or f"{each.get('host')}:{each.get('port', 6379)}" for each in servers)
    parts = [",".join(hosts), address.service, str(address.options.get("db", 0))]
    return f"the Redis at {'/'.join(filter(None, parts))}"

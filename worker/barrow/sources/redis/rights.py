"""Checking the ACL user's rights at start, since Redis does not undo a script that it stops halfway."""

from collections.abc import Iterable
from typing import Any

from redis.exceptions import NoPermissionError

from barrow.errors import ConfigError

# What barrow's scripts call, by how many arguments each takes. Redis trusts the count when it looks for keys.
SCRIPTED = {
    0: "TIME",
    1: "DEL EXISTS GET HGETALL HKEYS HLEN HVALS LLEN RPOP SMEMBERS TYPE UNLINK ZCARD",
    2: "EXPIRE EXPIREAT HDEL HEXISTS HGET HMGET INCRBY LINDEX LPOS LPUSH RENAME RPUSH SADD SET SREM ZREM"
    " HSCAN HSTRLEN ZRANK ZREVRANK ZSCAN ZSCORE",
    3: "HINCRBY HSET LRANGE LREM LSET LTRIM ZADD ZLEXCOUNT ZRANGE ZRANGEBYSCORE ZREMRANGEBYSCORE ZREVRANGE",
}
_CALLS = [word for count, names in SCRIPTED.items() for name in names.split() for word in (name, count)]

# Runs none of them. Redis 6.2 cannot be asked this, and checks only the key.
_DENIED = """
local key, denied = KEYS[1], {}
for i = 1, redis.acl_check_cmd and #ARGV or 0, 2 do
  if not redis.acl_check_cmd(ARGV[i], unpack({key, key, key}, 1, ARGV[i + 1])) then
    denied[#denied + 1] = '+' .. ARGV[i]:lower()
  end
end
return denied
"""


def require_rights(server: Any, keys: Iterable[str]) -> None:
    for key in keys:
        try:
            denied = server.eval(_DENIED, 1, key, *_CALLS)
        except NoPermissionError as error:
            raise _mistake(f"+eval on the key {key} ({error})") from None
        if denied:
            raise _mistake(b" ".join(denied).decode())


def _mistake(right: str) -> ConfigError:
    return ConfigError(f"BARROW_REDIS_URL's user lacks {right}: grant the rights in docs/redis.md")

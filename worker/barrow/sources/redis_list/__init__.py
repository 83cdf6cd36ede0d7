"""A plain Redis list as a source. keys.lua describes the keys that barrow keeps beside it."""

from barrow.sources.redis_list.source import RedisList

__all__ = ["RedisList"]

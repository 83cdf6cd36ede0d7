-- ARGV: type
-- Returns {waiting, running, delayed, dead, paused}.
local kind, running, in_lanes = ARGV[1], 0, 0
for _, name in ipairs(workers_of(kind)) do running = running + redis.call('HLEN', claims_key(name)) end
for _, other in ipairs(redis.call('SMEMBERS', lanes)) do
  in_lanes = in_lanes + redis.call('ZCARD', lane_key(other))
end
pcall(file_archive, kind) -- a Redis that is read-only can still be counted
local unfiled = math.max(redis.call('ZCARD', archived) - redis.call('HLEN', filed), 0)
return {
  redis.call('LLEN', pending) + redis.call('ZCARD', lane_key(kind)),
  running,
  math.max(redis.call('ZCARD', scheduled) - in_lanes, 0) + redis.call('ZCARD', retry),
  redis.call('ZCARD', dead_key(kind)) + unfiled,
  redis.call('EXISTS', paused),
}

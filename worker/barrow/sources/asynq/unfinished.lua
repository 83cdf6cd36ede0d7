-- A page of the ids that are pending, newest first. A task that arrives meanwhile only makes another come twice.
-- The first and the last page also have the active ids and the type's lane, since tasks move between the three.
-- ARGV: type, offset, limit
-- Returns {1 if it is the last page, ids}.
local offset, limit = tonumber(ARGV[2]), tonumber(ARGV[3])
local ids = redis.call('LRANGE', pending, offset, offset + limit - 1)
local last = #ids < limit
if offset == 0 or last then
  for _, id in ipairs(redis.call('LRANGE', active, 0, -1)) do ids[#ids + 1] = id end
  for _, id in ipairs(redis.call('ZRANGE', lane_key(ARGV[1]), 0, -1)) do ids[#ids + 1] = id end
end
return {last and 1 or 0, ids}

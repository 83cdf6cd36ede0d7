-- ARGV: type
-- Returns the milliseconds that the next task has waited, or nil. One that a Go server handed back has no time on it.
local ids = redis.call('ZRANGE', lane_key(ARGV[1]), 0, 99)
local next_up = redis.call('LRANGE', pending, -1000, -1)
for at = #next_up, 1, -1 do ids[#ids + 1] = next_up[at] end
if #ids == 0 then return 0 end
for _, id in ipairs(ids) do
  local since = tonumber(fields_of(id, 'pending_since')[1] or '')
  if since then return math.max(micros / 1e3 - since / 1e6, 0) end
end
return nil

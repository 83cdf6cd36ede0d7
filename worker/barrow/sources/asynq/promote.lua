-- Asynq's forwarder and janitor, a bounded number of tasks at a time.
-- Returns 1 if more may be due.
local STEP, more = 500, 0
check_keys()
begin_writing()

local function each_due(key, move)
  local ids = redis.call('ZRANGEBYSCORE', key, '-inf', seconds, 'LIMIT', 0, STEP)
  for _, id in ipairs(ids) do move(id) end
  call_with('ZREM', key, ids)
  if #ids == STEP then more = 1 end
end

local function forward(id)
  local group, lane = unpack(fields_of(id, 'group', 'barrow_lane'))
  if lane then
    redis.call('ZREM', lane_key(lane), id)
    drop_fields(id, 'barrow_lane')
    stamp(id)
  end
  if group and group ~= '' then
    redis.call('ZADD', queue .. 'g:' .. group, seconds, id)
    set_fields(id, 'state', 'aggregating')
  else
    redis.call('LPUSH', pending, id)
    set_fields(id, 'state', 'pending', 'pending_since', nanos())
  end
end

each_due(scheduled, forward)
each_due(retry, forward)
each_due(completed, function(id) redis.call('DEL', tasks .. id) end)
return more

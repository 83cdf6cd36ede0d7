-- ARGV: offset, limit
-- Returns {task id, job id, msg, cause, time} for scheduled and retried tasks together, soonest first.
local offset, limit = tonumber(ARGV[1]), tonumber(ARGV[2])

local function read(key, rank)
  local found = redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')
  return found[1], tonumber(found[2]) or math.huge
end

-- How many of the first `offset` are scheduled ones, by bisection.
local function split()
  local low, high = math.max(offset - redis.call('ZCARD', retry), 0), math.min(offset, redis.call('ZCARD', scheduled))
  while low < high do
    local middle = math.floor((low + high) / 2)
    local sooner = select(2, read(scheduled, middle)) <= select(2, read(retry, offset - middle - 1))
    if sooner then low = middle + 1 else high = middle end
  end
  return low
end

-- Tasks in lanes only look scheduled, so while there are some, the pages before this one have to be walked.
local in_lanes = 0
for _, kind in ipairs(redis.call('SMEMBERS', lanes)) do in_lanes = in_lanes + redis.call('ZCARD', lane_key(kind)) end
local skip = in_lanes > 0 and offset or 0
local at_scheduled = skip > 0 and 0 or split()
local at_retry = offset - skip - at_scheduled

local page, bytes_left = {}, 16 * 1024 * 1024
for _ = 1, limit + 20000 do -- with a bound, since lanes can be long
  local id, due = read(scheduled, at_scheduled)
  local retried, retry_due = read(retry, at_retry)
  if not id or retry_due < due then
    id, due, at_retry = retried, retry_due, at_retry + 1
  else
    at_scheduled = at_scheduled + 1
  end
  if not id or #page >= limit or bytes_left <= 0 then break end
  if not fields_of(id, 'barrow_lane')[1] then
    skip = skip - 1
    if skip < 0 then
      local task = describe(id)
      task[5] = math.min(due, 2 ^ 37)
      page[#page + 1], bytes_left = task, bytes_left - #task[3]
    end
  end
end
return page

-- Look for tasks that nobody is working on. An active one with no lease is handed back here.
-- ARGV: type
-- Returns {how many were handed back, {id, msg} of other servers' expired tasks, {type, tasks} of unserved types}.
check_keys()
begin_writing()
file_archive(ARGV[1])

local held
local function is_ours(id) -- barrow's own leases decide about these, so an outage costs them no retry
  if not held then
    held = {}
    for _, name in ipairs(redis.call('ZRANGE', workers, 0, -1)) do
      -- Claims that are no hash must not stop the upkeep that sets them aside.
      for _, claimed in ipairs(redis.pcall('HVALS', claims_key(name))) do held[claimed] = true end
    end
  end
  return held[id]
end

local unleased = 0
if redis.call('LLEN', active) > redis.call('ZCARD', leases) then
  for _, id in ipairs(redis.call('LRANGE', active, 0, -1)) do
    if unleased < 1000 and not redis.call('ZSCORE', leases, id) and not is_ours(id) and release({id})[1] then
      hand_back(id, type_of(fields_of(id, 'msg')[1]) or '', 1)
      unleased = unleased + 1
    end
  end
end

local expired, bytes_left = {}, 4 * 1024 * 1024
for _, id in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', seconds - SKEW_SECONDS, 'LIMIT', 0, 1000)) do
  if bytes_left > 0 and not is_ours(id) then
    local msg = describe(id)[3]
    expired[#expired + 1], bytes_left = {id, msg}, bytes_left - #msg
  end
end

local unserved = {}
for _, kind in ipairs(redis.call('SMEMBERS', lanes)) do
  local lane, served = lane_key(kind), workers_of(kind)[1]
  for _, id in ipairs(redis.call('ZRANGE', lane, 0, served and 0 or 99)) do -- Asynq's tools may have deleted it
    if not redis.call('ZSCORE', scheduled, id) then redis.call('ZREM', lane, id) end
  end
  local waiting = redis.call('ZCARD', lane)
  if waiting == 0 then
    redis.call('SREM', lanes, kind)
  elseif not served then
    unserved[#unserved + 1] = {kind, waiting}
  end
end
return {unleased, expired, unserved}

-- Make the next tasks of a worker's type active, and its claims, numbered on from those it has.
-- ARGV: name, claimed, settled, limit, size limit, 1 to resend a reply that was lost, 1 to stamp each task at once
-- Returns two flat lists: job id, msg and first time of each task, and number and crashes of those that have any.
-- If there is no task, the milliseconds until one is due. Or else nil if the worker has lost its claims, or 'paused'.
-- A msg that is missing comes as '', and one that is too large as its size.
local name, known, limit, size_limit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4]), tonumber(ARGV[5])
local claims = claims_key(name)
local claimed = standing(name, known, ARGV[3])
if not claimed then return nil end

local largest = size_limit + 65536 -- the limit is on the payload alone
local reply, crashes, filled, now = {}, {}, 0, nanos()

local function add_to_reply(number, job, msg, crashed, since)
  filled = filled + 3
  reply[filled - 2], reply[filled - 1], reply[filled] = job, #msg > largest and #msg or msg, since
  if crashed and tonumber(crashed) then
    crashes[#crashes + 1], crashes[#crashes + 2] = number, tonumber(crashed)
  end
end

if claimed > known then -- the last reply never arrived: give it again
  if ARGV[6] ~= '1' then return 0 end
  for number = known + 1, claimed do
    local id = redis.call('HGET', claims, number)
    -- Reading a huge one may be what took too long, and would again.
    local size = id and tonumber(redis.pcall('HSTRLEN', tasks .. id, 'msg')) or 0
    local msg_field = size > largest and '' or 'msg'
    local found = id and fields_of(id, 'barrow_id', msg_field, 'barrow_crashes', 'barrow_since', 'pending_since') or {}
    add_to_reply(number, found[1] or '', found[2] or '', found[3], first_pending(found[4], found[5]) or now)
    if size > largest then reply[filled - 1] = size end
  end
  return {reply, crashes}
end
if redis.call('EXISTS', paused) == 1 then return 'paused' end

local kind = redis.call('HGET', worker_key(name), 'kind')
local lane = lane_key(kind)
local due = math.min(lowest_score(exact), math.ceil(math.min(lowest_score(scheduled), lowest_score(retry))) * 1000)
if due > millis and redis.call('EXISTS', pending, lane) == 0 then return go_idle(name, due) end
check_keys()
begin_writing()
if due <= millis then forward_due() end

local call, pcall, format, sub, token = redis.call, redis.pcall, string.format, string.sub, name .. '-'
local taken, numbered, leased, expiry = {}, {}, {}, tostring(seconds + LEASE_SECONDS)
local bytes_left, steps_left, stamps = size_limit, 2000, ARGV[7] == '1'

local function read(key)
  local found = pcall('HMGET', key, 'msg', 'barrow_id', 'barrow_crashes', 'barrow_lane', 'barrow_since', 'pending_since')
  if found.err then call('RENAME', key, own .. 'corrupt:' .. key) end
  bytes_left, steps_left = bytes_left - #(found[1] or ''), steps_left - 1
  return found
end

local function take(id, key, found)
  claimed, limit = claimed + 1, limit - 1
  local number = format('%d', claimed)
  local job = found[2] or token .. number .. ':' .. id
  -- The time stays in pending_since, which Asynq reads only in `pending`, and is stamped if the task comes back.
  -- Stamping and deleting it here would cost Redis a sixth more for each task.
  local noted = found[5] or found[6]
  local since = first_pending(noted) or now
  call('HSET', key, 'state', 'active', 'barrow_id', job)
  if stamps or since ~= noted then call('HSET', key, 'barrow_since', since) end
  if found[4] then
    call('HDEL', key, 'barrow_lane')
    call('ZREM', lane, id)
  end
  add_to_reply(claimed, job, found[1] or '', found[3], since)
  local place = 2 * (claimed - known)
  taken[place / 2] = id
  numbered[place - 1], numbered[place] = number, id
  leased[place - 1], leased[place] = expiry, id
end

local returns_at = {}
local function move_aside(id, other)
  if not returns_at[other] then
    returns_at[other] = seconds + (workers_of(other)[1] and LANE_SECONDS or UNSERVED_SECONDS)
    call('SADD', lanes, other)
  end
  put_in_lane(id, other, next_micros(), returns_at[other])
end

local function has_room() return limit > 0 and bytes_left > 0 and steps_left > 0 end

for _, id in ipairs(call('ZRANGE', lane, 0, math.min(limit, steps_left) - 1)) do
  if not has_room() then break end
  local key = tasks .. id
  local found = read(key)
  -- Asynq's own tools may have moved or deleted it since.
  if found[4] == kind and call('ZREM', scheduled, id) == 1 then
    take(id, key, found)
  else
    call('ZREM', lane, id)
  end
end

local own_start = #kind < 128 and string.char(10, #kind) .. kind
while has_room() do
  local ids, used = call('LRANGE', pending, -math.min(math.max(limit, 16), steps_left), -1), 0
  if #ids == 0 then break end
  for at = #ids, 1, -1 do
    local id = ids[at]
    local key = tasks .. id
    local found = read(key)
    local msg = found[1] or ''
    local other = sub(msg, 1, #kind + 2) ~= own_start and type_of(msg)
    if other and other ~= kind then move_aside(id, other) else take(id, key, found) end
    used = used + 1
    if not has_room() then break end
  end
  call('LTRIM', pending, 0, -used - 1)
end

if claimed == known then return go_idle(name, due) end
call_with('LPUSH', active, taken)
call_with('ZADD', leases, leased)
call_with('HSET', claims, numbered)
call('HSET', worker_key(name), 'claimed', claimed)
return {reply, crashes}

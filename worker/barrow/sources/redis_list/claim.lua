-- Move the next messages into a worker's claims, numbered on from those it has.
-- ARGV: name, claimed, settled, limit, size limit, 1 to resend a reply that was lost, the side that producers push to
-- Returns {entries, fresh bodies}, or if there are none the milliseconds until one is due.
-- Or else nil if the worker has lost its claims, or 'paused'.
local name, known, limit, size_limit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4]), tonumber(ARGV[5])
local claims, side = claims_key(name), SIDES[ARGV[7]]
local claimed = standing(name, known, ARGV[3])
if not claimed then return nil end

-- The worker only has to see that a message is too large. It stays whole here.
local function clipped(item) return string.sub(item, 1, size_limit + 1024) end

if claimed > known then -- the last reply never arrived: give it again
  if ARGV[6] ~= '1' then return 0 end
  local entries = {}
  for number = known + 1, claimed do
    -- Reading a huge one may be what took too long, and would again.
    local huge = redis.call('HSTRLEN', claims, number) > size_limit + 1024
    entries[#entries + 1] = huge and string.rep(' ', size_limit + 1) or redis.call('HGET', claims, number) or ''
  end
  return {entries, {}}
end
if redis.call('EXISTS', paused) == 1 then return 'paused' end

-- Due entries go before L, but get only every second claim while it has messages, so that they cannot starve it.
local due = lowest_score(delayed)
if due < NEVER and due <= now_ms() then
  local share = math.floor((claimed % 2 + limit) / 2)
  promote(math.min(math.max(share, limit - redis.call('LLEN', list)), 1024), side)
end

-- Two places, counted from a list's oldest, as LRANGE and LTRIM take them. -1 is the newest.
local function range(onward, first, last)
  if onward == 1 then return first, last end
  return -1 - last, -1 - first
end

local OPENING_BRACE, bytes_left = 123, size_limit

-- Sizes are unknown until read, so read a few at first, and more while they prove small.
local function take(from, onward, bare)
  local taken, count, step, first_byte = {}, 0, 4, string.byte
  while limit > 0 and bytes_left > 0 do
    local items = redis.call('LRANGE', from, range(onward, 0, math.min(step, limit) - 1))
    if #items == 0 then break end
    local fields, filled, bytes_before = {}, 0, bytes_left
    local oldest = onward == 1 and 1 or #items
    for index = oldest, #items + 1 - oldest, onward do
      local item = items[index]
      claimed, count, filled = claimed + 1, count + 1, filled + 2
      fields[filled - 1], fields[filled] = claimed, bare and first_byte(item) ~= OPENING_BRACE and '\n' .. item or item
      taken[count] = #item > size_limit and clipped(item) or item
      bytes_left = bytes_left - #item
      if bytes_left <= 0 then break end
    end
    local moved = filled / 2
    begin_writing()
    redis.call('HSET', claims, unpack(fields))
    redis.call('HSET', worker_key(name), 'claimed', claimed)
    redis.call('LTRIM', from, range(onward, moved, -1))
    limit = limit - moved
    if moved < step then break end
    step = math.min(256, math.ceil(bytes_left * moved / (bytes_before - bytes_left + 1)))
  end
  return taken
end

local entries = take(ready, SIDES.left.onward, false)
local fresh = take(list, side.onward, true)
if claimed == known then return go_idle(name, due) end
if #fresh > 0 and redis.call('EXISTS', own .. 'taken') == 1 then redis.call('INCRBY', own .. 'taken', #fresh) end
return {entries, fresh}

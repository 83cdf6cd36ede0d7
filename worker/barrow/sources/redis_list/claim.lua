-- Move the next messages into a worker's claims, numbered on from those it has.
-- ARGV: name, claimed, settled, limit, size limit
-- Returns nil if the worker has lost its claims, 0 if the list is paused, or else {entries, fresh bodies}.
local name, known, limit, size_limit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4]), tonumber(ARGV[5])
local claims = claims_key(name)
local claimed = standing(name, known, ARGV[3])
if not claimed then return nil end

-- The worker only has to see that a message is too large. It stays whole here.
local function clipped(item) return string.sub(item, 1, size_limit + 1024) end

if claimed > known then -- the last reply never arrived: give it again
  local entries = {}
  for number = known + 1, claimed do
    -- Reading a huge one may be what took too long, and would again.
    local huge = redis.call('HSTRLEN', claims, number) > size_limit + 1024
    entries[#entries + 1] = huge and string.rep(' ', size_limit + 1) or redis.call('HGET', claims, number) or ''
  end
  return {entries, {}}
end
if redis.call('EXISTS', paused) == 1 then return 0 end

local OPENING_BRACE, bytes_left = 123, size_limit

-- Sizes are unknown until read, so read a few at first, and more while they prove small.
local function take(from, bare)
  local taken, count, step, first_byte = {}, 0, 4, string.byte
  while limit > 0 and bytes_left > 0 do
    local items = redis.call('LRANGE', from, -math.min(step, limit), -1)
    if #items == 0 then break end
    local fields, filled, bytes_before = {}, 0, bytes_left
    for index = #items, 1, -1 do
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
    redis.call('LTRIM', from, 0, -moved - 1)
    limit = limit - moved
    if moved < step then break end
    step = math.min(256, math.ceil(bytes_left * moved / (bytes_before - bytes_left + 1)))
  end
  return taken
end

local entries = take(ready, false)
local fresh = take(list, true)
if #fresh > 0 and redis.call('EXISTS', own .. 'taken') == 1 then redis.call('INCRBY', own .. 'taken', #fresh) end
return {entries, fresh}

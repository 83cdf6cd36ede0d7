local TICKET = '^([^%s{]%S*) (%d+) (%d+)\n'

-- What has no ticket counts as a bare body.
local function body_of(entry)
  local _, ticket_end = string.find(entry, TICKET)
  if not ticket_end and string.byte(entry) == 10 then ticket_end = 1 end
  return string.sub(entry, (ticket_end or 0) + 1)
end

local function copy_of(digest, serial, id) return string.format('%s%015.0f', digest, serial) .. id end

-- The serial number and the id in one of `copies`.
local function read_copy(copy) return tonumber(string.sub(copy, 41, 55)), string.sub(copy, 56) end

-- At least every serial number so far, and below those to come.
local function last_serial()
  local time = redis.call('TIME')
  local highest = tonumber(redis.call('ZRANGE', burials, -1, -1, 'WITHSCORES')[2]) or 0
  return math.max(highest, time[1] * 1e5 + math.floor(time[2] / 10))
end

-- Where a body's entries start in `copies`, and how many it has.
local function copies_of(digest)
  local before = redis.call('ZLEXCOUNT', copies, '-', '(' .. digest)
  return before, redis.call('ZLEXCOUNT', copies, '[' .. digest, '(' .. digest .. '~')
end

local function forget_burial(id)
  local cause, serial = redis.call('HGET', causes, id), redis.call('ZSCORE', burials, id)
  if cause and serial then redis.call('ZREM', copies, copy_of(string.sub(cause, 1, 40), serial, id)) end
  redis.call('ZREM', burials, id)
  redis.call('HDEL', causes, id)
end

-- A bare message has no time on it. Noting now and then how many have arrived dates the one that is next.
-- Returns when that one was first seen, or nil if L is empty.
local function note_arrivals()
  local arrivals, length = own .. 'arrivals', redis.call('LLEN', list)
  if length == 0 then
    redis.call('DEL', arrivals, own .. 'taken')
    return nil
  end
  local taken, now = tonumber(redis.call('GET', own .. 'taken')) or 0, now_ms()
  redis.call('ZREMRANGEBYSCORE', arrivals, '-inf', taken)
  local newest = redis.call('ZRANGE', arrivals, -1, -1, 'WITHSCORES')
  local oldest = tonumber(redis.call('ZRANGE', arrivals, 0, 0)[1]) or now
  -- Notes thin out as the backlog ages, so there are never many, and the age is right to a hundredth.
  if not newest[1] or (taken + length > tonumber(newest[2]) and now - newest[1] > (now - oldest) / 100) then
    redis.call('ZADD', arrivals, taken + length, now)
  end
  redis.call('SET', own .. 'taken', taken, 'EX', 86400)
  redis.call('EXPIRE', arrivals, 86400)
  return oldest
end

-- Move up to `most` delayed entries that are due, or a few megabytes of them. True if more may be due.
local function promote(most, side)
  local now, bytes_left = now_ms(), 4 * 1024 * 1024
  while most > 0 and bytes_left > 0 do
    local due = redis.call('ZRANGEBYSCORE', delayed, '-inf', now, 'LIMIT', 0, math.min(most, 16))
    if #due == 0 then return false end
    begin_writing()
    for _, entry in ipairs(due) do
      local _, id_end = string.find(entry, '^[%w-]+\n')
      if id_end then
        redis.call(side.push, list, string.sub(entry, id_end + 1))
      else
        redis.call('LPUSH', ready, entry)
      end
      redis.call('ZREM', delayed, entry)
      redis.call('HDEL', errors, string.match(entry, '^%S*'))
      most, bytes_left = most - 1, bytes_left - #entry
    end
  end
  return true
end

-- Fence a worker, and put its claims next in line, in their order. Returns how many there were.
local function dismiss(name, crashed)
  local claims, numbers = claims_key(name), salvage_claims(name)
  for at = #numbers, 1, -1 do
    local number = numbers[at]
    local entry = redis.call('HGET', claims, number)
    local id, attempt, crashes = string.match(entry, TICKET)
    if not id then id, attempt, crashes = name .. '-' .. number, 1, 0 end
    if is_to_blame(crashes, #numbers) then crashes = crashes + crashed end
    redis.call('RPUSH', ready, id .. ' ' .. attempt .. ' ' .. crashes .. '\n' .. body_of(entry))
    redis.call('HDEL', claims, number)
  end
  forget_worker(name)
  if #numbers > 0 then wake_by(now_ms()) end
  return #numbers
end


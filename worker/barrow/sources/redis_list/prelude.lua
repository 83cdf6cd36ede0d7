-- Comes before each script in this folder. KEYS[1] is the list, L. Times are milliseconds on Redis's clock.
--
--   L                   list  bare bodies: LPUSH in, oldest out first
--   L:dead              list  bare bodies, newest on the left
--   {L}:ready           list  entries that have an id already; claimed before L
--   {L}:delayed         zset  entries, by when they fall due
--   {L}:workers         zset  names, by the end of their lease; a name that is not here can do nothing
--   {L}:worker:<name>   hash  host, pid, claimed, settled, contact, since
--   {L}:claims:<name>   hash  number -> entry
--   {L}:cancels:<name>  set   numbers of its claims that an admin has cancelled
--   {L}:fenced          zset  names that were recovered in the last minute
--   {L}:causes          hash  SHA-1 of a dead body -> how many have a cause;
--                             <SHA-1>:<k> -> JSON about the k-th; id:<SHA-1><id> -> k
--   {L}:taken           how many messages have been claimed from L; it expires when unused
--   {L}:arrivals        zset  times, by how many messages had arrived on L by then; it expires too
--   {L}:paused          exists while the list is paused
--
-- An entry is "<id> <attempt> <crashes>\n<body>". A first claim leaves the ticket before the newline empty,
-- as its id is <name>-<number>. A delayed entry whose ticket is only an id goes back onto L bare.
-- Redis does not undo a script that fails, so each move writes to its destination first.

local list = KEYS[1]
local own = '{' .. list .. '}:'
local dead, ready, delayed, workers = list .. ':dead', own .. 'ready', own .. 'delayed', own .. 'workers'
local fenced, causes, paused = own .. 'fenced', own .. 'causes', own .. 'paused'

local function worker_key(name) return own .. 'worker:' .. name end
local function claims_key(name) return own .. 'claims:' .. name end
local function cancels_key(name) return own .. 'cancels:' .. name end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Redis refuses a script's first write when it is read-only, or full if that write could grow it.
-- This one cannot, so workers can still empty a full Redis, and no script stops halfway.
local function begin_writing()
  redis.call('HDEL', own .. 'nothing', '')
end

-- How many claims the worker has made, or nil if it was fenced or Redis has forgotten what it acknowledged.
local function standing(name, claimed, settled)
  if not redis.call('ZSCORE', workers, name) then return nil end
  local known = redis.call('HMGET', worker_key(name), 'claimed', 'settled')
  if not known[1] or tonumber(known[1]) < tonumber(claimed) or tonumber(known[2]) < tonumber(settled) then
    return nil
  end
  return tonumber(known[1])
end

-- What has no ticket counts as a bare body.
local function body_of(entry)
  local _, ticket_end = string.find(entry, '^%S+ %d+ %d+\n')
  if not ticket_end and string.byte(entry) == 10 then ticket_end = 1 end
  return string.sub(entry, (ticket_end or 0) + 1)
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

-- Fence a worker, and put its claims next in line, in their order. Returns how many there were.
local function dismiss(name, crashed)
  local claims = claims_key(name)
  local kind = redis.call('TYPE', claims).ok
  if kind ~= 'hash' and kind ~= 'none' then redis.call('RENAME', claims, own .. 'corrupt:' .. name) end
  local numbers = redis.call('HKEYS', claims)
  table.sort(numbers, function(a, b) return (tonumber(a) or 0) > (tonumber(b) or 0) end)
  for _, number in ipairs(numbers) do
    local entry = redis.call('HGET', claims, number)
    local id, attempt, crashes = string.match(entry, '^(%S+) (%d+) (%d+)\n')
    if not id then id, attempt, crashes = name .. '-' .. number, 1, 0 end
    redis.call('RPUSH', ready, id .. ' ' .. attempt .. ' ' .. (crashes + crashed) .. '\n' .. body_of(entry))
    redis.call('HDEL', claims, number)
  end
  redis.call('ZREM', workers, name)
  redis.call('DEL', worker_key(name), cancels_key(name))
  return #numbers
end


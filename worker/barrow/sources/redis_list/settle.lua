-- Store outcomes. A claim that is gone was settled before, so running this twice changes nothing.
-- ARGV: name, claimed, settled, the numbers that are done (MessagePack), and then five for each of the rest:
--   number, 'release', ticket, '',    ''
--   number, 'retry',   ticket, delay, a new body or ''
--   number, 'dead',    '',     '',    JSON about its cause
-- Returns nil if the worker has lost its claims.
local name, settled, now = ARGV[1], tonumber(ARGV[3]), now_ms()
local claims = claims_key(name)
if not standing(name, ARGV[2], settled) then return nil end
begin_writing()

local done = cmsgpack.unpack(ARGV[4])
for first = 1, #done, 1000 do
  redis.call('HDEL', claims, unpack(done, first, math.min(first + 999, #done)))
end

for at = 5, #ARGV, 5 do
  local number, outcome, ticket, delay, text = unpack(ARGV, at, at + 4)
  local entry = redis.call('HGET', claims, number)
  if entry then
    local body = body_of(entry)
    if outcome == 'release' then
      redis.call('RPUSH', ready, ticket .. '\n' .. body)
    elseif outcome == 'retry' then
      redis.call('ZADD', delayed, now + delay, ticket .. '\n' .. (text ~= '' and text or body))
    else
      local digest = redis.sha1hex(body)
      local copies = (tonumber(redis.call('HGET', causes, digest)) or 0) + 1
      redis.call('LPUSH', dead, body)
      redis.call('HSET', causes, digest, copies, digest .. ':' .. copies, text)
    end
    redis.call('HDEL', claims, number)
  end
end

if tonumber(redis.call('HGET', worker_key(name), 'settled')) == settled then
  redis.call('HSET', worker_key(name), 'settled', settled + 1)
end
return 1

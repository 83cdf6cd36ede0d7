-- Take the claims of workers whose lease has run out, and tidy up.
-- ARGV: name, lease
-- Returns {how many claims were recovered, the names fenced in the last minute}.
local lease, now, recovered = tonumber(ARGV[2]), now_ms(), 0
begin_writing()

-- After an outage every lease has run out. Only a worker that was in touch all along can judge the others.
local contact, since = unpack(redis.call('HMGET', worker_key(ARGV[1]), 'contact', 'since'))
if contact and now - contact <= lease / 2 and now - since >= lease then
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', workers, '-inf', now, 'LIMIT', 0, 16)) do
    redis.call('ZADD', fenced, now, name)
    recovered = recovered + dismiss(name, 1)
    if recovered > 10000 then break end
  end
end

redis.call('ZREMRANGEBYSCORE', fenced, '-inf', now - 60000)
note_arrivals()
if redis.call('EXISTS', dead) == 0 then redis.call('UNLINK', causes) end
return {recovered, redis.call('ZRANGE', fenced, 0, -1)}

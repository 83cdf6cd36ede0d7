-- Extend Asynq's leases on a worker's claims, so that no Go server or inspector takes them for orphans.
-- ARGV: names...
-- Returns the time in seconds.
begin_writing()
local expiry = tostring(seconds + LEASE_SECONDS)
for _, name in ipairs(ARGV) do
  for _, id in ipairs(redis.call('HVALS', claims_key(name))) do redis.call('ZADD', leases, 'XX', expiry, id) end
end
return seconds

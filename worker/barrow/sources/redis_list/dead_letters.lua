-- ARGV: offset, limit
-- Returns {body, SHA-1, JSON about its cause or ''} for each, newest first.
local letters, next_copy = {}, {}
for index, body in ipairs(redis.call('LRANGE', dead, ARGV[1], ARGV[1] + ARGV[2] - 1)) do
  local digest = redis.sha1hex(body)
  local copy = next_copy[digest] or tonumber(redis.call('HGET', causes, digest)) or 0
  next_copy[digest] = copy - 1
  letters[index] = {body, digest, redis.call('HGET', causes, digest .. ':' .. copy) or ''}
end
return letters

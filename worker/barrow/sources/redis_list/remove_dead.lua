-- Discard or replay dead letters, searching from the oldest.
-- ARGV: 'replay' or 'discard', and then three for each: body, id, and '1' if it has a cause or else ''
-- Returns how many were there.
local replay, removed = ARGV[1] == 'replay', 0
begin_writing()

-- Equal bodies have causes numbered 1 to n. The last one moves into the gap.
local function forget_cause(digest, id)
  local copy, copies = redis.call('HGET', causes, 'id:' .. digest .. id), redis.call('HGET', causes, digest)
  local last = redis.call('HGET', causes, digest .. ':' .. copies)
  redis.call('HSET', causes, digest .. ':' .. copy, last, 'id:' .. digest .. cjson.decode(last).id, copy)
  redis.call('HDEL', causes, digest .. ':' .. copies, 'id:' .. digest .. id)
  if redis.call('HINCRBY', causes, digest, -1) == 0 then redis.call('HDEL', causes, digest) end
end

for at = 2, #ARGV, 3 do
  local body, id, has_cause = ARGV[at], ARGV[at + 1], ARGV[at + 2] == '1'
  local digest = redis.sha1hex(body)
  local unresolved = not has_cause or redis.call('HEXISTS', causes, 'id:' .. digest .. id) == 1
  if unresolved and redis.call('LPOS', dead, body, 'RANK', -1) then
    if replay then redis.call('LPUSH', ready, (has_cause and id .. ' 1 0' or '') .. '\n' .. body) end
    redis.call('LREM', dead, -1, body)
    if has_cause then forget_cause(digest, id) end
    removed = removed + 1
  end
end
return removed

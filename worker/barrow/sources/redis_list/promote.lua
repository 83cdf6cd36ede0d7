-- Move delayed entries that are due, a bounded number at a time.
-- Returns 1 if more may be due.
local now, bytes_left = now_ms(), 4 * 1024 * 1024
for _ = 1, 64 do
  local due = redis.call('ZRANGEBYSCORE', delayed, '-inf', now, 'LIMIT', 0, 16)
  if #due == 0 then return 0 end
  begin_writing()
  for _, entry in ipairs(due) do
    local _, id_end = string.find(entry, '^[%w-]+\n')
    if id_end then
      redis.call('LPUSH', list, string.sub(entry, id_end + 1))
    else
      redis.call('LPUSH', ready, entry)
    end
    redis.call('ZREM', delayed, entry)
    redis.call('HDEL', errors, string.match(entry, '^%S*'))
    bytes_left = bytes_left - #entry
  end
  if bytes_left <= 0 then break end
end
return 1

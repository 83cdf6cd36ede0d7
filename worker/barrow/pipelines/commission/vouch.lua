-- Note when a hash was found to be up to date, unless it has been lost and made again since it was read.
-- KEYS: the hash
-- ARGV: the mark that it had, the time
if redis.call('HGET', KEYS[1], 'barrow_mark') == ARGV[1] then
  redis.call('HSET', KEYS[1], 'barrow_checked', ARGV[2])
end

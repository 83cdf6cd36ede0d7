-- ARGV: type
-- Returns {the time in microseconds, how many of that type are dead}, or nil if it has to be asked again.
if not file_archive(ARGV[1]) then return nil end
return {micros, redis.call('ZCARD', dead_key(ARGV[1]))}

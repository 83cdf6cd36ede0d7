-- Add entries that fall due later.
-- ARGV: delay, entries...
local due = now_ms() + ARGV[1]
for index = 2, #ARGV do
  redis.call('ZADD', delayed, 'NX', due, ARGV[index])
end

-- Add entries that fall due later.
-- ARGV: delay, entries...
local due = string.format('%d', now_ms() + ARGV[1])
for first = 2, #ARGV, 1000 do
  local scored = {}
  for at = first, math.min(first + 999, #ARGV) do scored[#scored + 1], scored[#scored + 2] = due, ARGV[at] end
  redis.call('ZADD', delayed, 'NX', unpack(scored))
end

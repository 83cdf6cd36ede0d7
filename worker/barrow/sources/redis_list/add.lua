-- Add entries, which are ready at once if there is no delay.
-- ARGV: delay in seconds, entries...
local due = due_ms(now_ms(), ARGV[1])
local score = string.format('%d', due)
for first = 2, #ARGV, 1000 do
  local last = math.min(first + 999, #ARGV)
  if tonumber(ARGV[1]) > 0 then
    local scored = {}
    for at = first, last do scored[#scored + 1], scored[#scored + 2] = score, ARGV[at] end
    redis.call('ZADD', delayed, 'NX', unpack(scored))
  else
    redis.call('LPUSH', ready, unpack(ARGV, first, last))
  end
end
wake_by(due)

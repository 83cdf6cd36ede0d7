-- ARGV: offset, limit
-- Returns the bodies, newest first, up to a few megabytes of them.
local bodies, bytes_left = {}, 16 * 1024 * 1024
local at, stop = tonumber(ARGV[1]), ARGV[1] + ARGV[2]
while at < stop and bytes_left > 0 do
  local some = redis.call('LRANGE', dead, at, math.min(at + 50, stop) - 1)
  if #some == 0 then break end
  for _, body in ipairs(some) do
    bodies[#bodies + 1], bytes_left = body, bytes_left - #body
  end
  at = at + #some
end
return bodies

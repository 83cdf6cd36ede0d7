-- ARGV: limit
-- Returns the bodies, oldest first, up to a few megabytes of them.
local bodies, bytes_left = {}, 16 * 1024 * 1024
while #bodies < tonumber(ARGV[1]) and bytes_left > 0 do
  local body = redis.call('LINDEX', dead, -1 - #bodies)
  if not body then break end
  bodies[#bodies + 1], bytes_left = body, bytes_left - #body
end
return bodies

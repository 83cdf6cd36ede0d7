-- ARGV: task ids...
-- Returns {job id, msg, when it first became pending or ''} for each, up to a few megabytes of them.
local found, bytes_left = {}, 16 * 1024 * 1024
for at, id in ipairs(ARGV) do
  local task, times = describe(id), fields_of(id, 'barrow_since', 'pending_since')
  found[at], bytes_left = {task[2], task[3], first_pending(times[1], times[2]) or ''}, bytes_left - #task[3]
  if bytes_left <= 0 then break end
end
return found

-- Discard or replay archived tasks.
-- ARGV: 'replay' or 'discard', and then three for each: task id, job id, its new msg or '' to leave it
-- Returns how many were there.
local replay, removed = ARGV[1] == 'replay', 0
check_keys()
begin_writing()
for at = 2, #ARGV, 3 do
  local id, job, msg = unpack(ARGV, at, at + 2)
  -- A later task may have the same id.
  if (fields_of(id, 'barrow_id')[1] or id) == job and redis.call('ZREM', archived, id) == 1 then
    if replay then
      redis.call('LPUSH', pending, id)
      set_fields(id, 'state', 'pending', 'pending_since', nanos())
      if msg ~= '' then set_fields(id, 'msg', msg) end
      drop_fields(id, 'barrow_cause', 'barrow_crashes')
    else
      unlock(id)
      untrack(id)
      redis.call('DEL', tasks .. id)
    end
    unfile(id)
    removed = removed + 1
  end
end
return removed

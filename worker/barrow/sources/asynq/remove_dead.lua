-- Discard or replay archived tasks.
-- ARGV: 'replay' or 'discard', and then four for each: task id, job id, serial or '', its new msg or '' to leave it
-- Returns how many were there.
local replay, removed = ARGV[1] == 'replay', 0
check_keys()
begin_writing()
for at = 2, #ARGV, 4 do
  local id, job, serial, msg = unpack(ARGV, at, at + 3)
  local is_same_death = serial == '' or serial_of(id) == serial
  -- A later task may have the same id.
  if is_same_death and (fields_of(id, 'barrow_id')[1] or id) == job and redis.call('ZREM', archived, id) == 1 then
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

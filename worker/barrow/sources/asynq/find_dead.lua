-- ARGV: type, task ids...
-- Returns {task id, job id, msg, cause, time, serial or nil} for those of that type that are archived.
local kind, letters = ARGV[1], {}
for at = 2, #ARGV do
  local id = ARGV[at]
  local letter = describe(id)
  letter[5], letter[6] = redis.call('ZSCORE', archived, id), serial_of(id)
  if letter[5] and (redis.call('HGET', filed, id) or type_of(letter[3]) or kind) == kind then
    letters[#letters + 1] = letter
  end
end
return letters

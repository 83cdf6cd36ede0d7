-- ARGV: digests...
-- Returns what became of the last task that was sent with each: a value of Fate in inspection.py.
local FATES = {retry = 'retrying', archived = 'dead', completed = 'taken'}
local fates, attempts_now = {}, attempts_by_others()
for at, digest in ipairs(ARGV) do
  local id, attempts = tracked_task(digest)
  local found = id and fields_of(id, 'barrow_digest', 'state') or {}
  if found[1] == digest then
    fates[at] = FATES[found[2]] or 'queued'
  else
    fates[at] = id and attempts ~= attempts_now and 'taken' or 'absent'
  end
end
return fates

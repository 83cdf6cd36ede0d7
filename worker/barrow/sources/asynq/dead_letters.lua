-- ARGV: type, offset, limit
-- Returns {task id, job id, msg, cause, time} newest first, up to a few megabytes of them,
-- or nil if it has to be asked again, because other programs have changed the archive.
local kind, letters, bytes_left = ARGV[1], {}, 16 * 1024 * 1024
if not file_archive(kind) then return nil end
local page = redis.call('ZREVRANGEBYSCORE', dead_key(kind), '+inf', '-inf', 'LIMIT', ARGV[2], ARGV[3])
for _, id in ipairs(page) do
  local letter = describe(id)
  letter[5] = redis.call('ZSCORE', archived, id)
  if not letter[5] then
    unfile(id)
    return nil
  end
  letters[#letters + 1], bytes_left = letter, bytes_left - #letter[3]
  if bytes_left <= 0 then break end
end
return letters

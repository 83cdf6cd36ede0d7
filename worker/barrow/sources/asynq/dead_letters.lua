-- ARGV: type, offset, limit, which come first: 'newest' or 'oldest'
-- Returns {task id, job id, msg, cause, time, serial}, up to a few megabytes of them,
-- or nil if it has to be asked again, because other programs have changed the archive.
local kind, letters, bytes_left = ARGV[1], {}, 16 * 1024 * 1024
if not file_archive(kind) then return nil end
if ARGV[3] == '0' then return letters end
local refiled = false
local range = ARGV[4] == 'oldest' and 'ZRANGE' or 'ZREVRANGE'
for _, id in ipairs(redis.call(range, dead_key(kind), ARGV[2], ARGV[2] + ARGV[3] - 1)) do
  local letter = describe(id)
  letter[5], letter[6] = redis.call('ZSCORE', archived, id), serial_of(id)
  if not letter[5] then
    unfile(id)
    return nil
  end
  local second = tonumber(letter[5])
  if second * 1e6 > tonumber(letter[6]) and second <= seconds then -- another program ran it, and archived it again
    file_foreign(id, kind, second)
    refiled = true
  end
  letters[#letters + 1], bytes_left = letter, bytes_left - #letter[3]
  if bytes_left <= 0 then break end
end
return not refiled and letters

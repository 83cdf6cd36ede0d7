-- ARGV: type, limit
-- Returns {task id, job id, msg, cause, worker} for the claims that each worker has held the longest.
local found, limit = {}, tonumber(ARGV[2])
for _, name in ipairs(workers_of(ARGV[1])) do
  for _, number in ipairs(claim_numbers(name)) do
    if #found >= limit then return found end
    found[#found + 1] = describe(redis.call('HGET', claims_key(name), number))
    found[#found][5] = name
  end
end
return found

-- Mark a claim as cancelled. Its worker learns that with its next heartbeat.
-- ARGV: type, a job id or a task id, the task id within it
-- Returns 1 if the job is running.
for _, name in ipairs(workers_of(ARGV[1])) do
  local claims = redis.call('HGETALL', claims_key(name))
  for at = 1, #claims, 2 do
    local id = claims[at + 1]
    if id == ARGV[2] or (id == ARGV[3] and fields_of(id, 'barrow_id')[1] == ARGV[2]) then
      begin_writing()
      redis.call('SADD', cancels_key(name), claims[at])
      return 1
    end
  end
end
return 0

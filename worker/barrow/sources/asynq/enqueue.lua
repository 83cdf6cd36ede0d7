-- Add tasks as a Go client does. One whose id or uniqueness lock is taken is passed over.
-- ARGV: queue name, delay, seconds of uniqueness, '1' if each id is also its job's id,
--   and then three for each task: id, msg, its lock or ''
local delay, named = tonumber(ARGV[2]), ARGV[4] == '1'
local due, since, ready = due_in(delay), nanos(), {}
check_keys()
redis.call('SADD', 'asynq:queues', ARGV[1]) -- a Redis that is full refuses this, and so the whole script

for at = 5, #ARGV, 3 do
  local id, msg, lock = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local key = tasks .. id
  if redis.call('EXISTS', key) == 0
    and (lock == '' or redis.call('SET', lock, id, 'NX', 'EX', due - seconds + ARGV[3])) then
    if delay > 0 then
      redis.call('HSET', key, 'msg', msg, 'state', 'scheduled')
      redis.call('ZADD', scheduled, due, id)
    else
      redis.call('HSET', key, 'msg', msg, 'state', 'pending', 'pending_since', since)
      ready[#ready + 1] = id
    end
    if lock ~= '' then redis.call('HSET', key, 'unique_key', lock) end
    if named then redis.call('HSET', key, 'barrow_id', id) end
  end
end
call_with('LPUSH', pending, ready)

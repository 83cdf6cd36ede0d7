-- Returns the bodies that have left the list and are neither done nor dead.
local bodies = {}
local function add(entries)
  for _, entry in ipairs(entries) do
    local _, id_end = string.find(entry, '^[%w-]+\n')
    bodies[#bodies + 1] = id_end and string.sub(entry, id_end + 1) or body_of(entry)
  end
end
add(redis.call('LRANGE', ready, 0, -1))
add(redis.call('ZRANGE', delayed, 0, -1))
for _, name in ipairs(redis.call('ZRANGE', workers, 0, -1)) do
  add(redis.call('HVALS', claims_key(name)))
end
return bodies

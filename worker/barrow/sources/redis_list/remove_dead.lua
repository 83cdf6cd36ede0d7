-- Discard or replay dead letters, oldest first.
-- ARGV: 'replay' or 'discard', and then three for each: body, id, and its likely place if it has no cause or else ''
-- Returns {how many it looked for, how many of those were there}. It stops short once that is much work.
local replay, length = ARGV[1] == 'replay', redis.call('LLEN', dead)
local in_step = length == redis.call('ZCARD', burials)
redis.call('ZCARD', copies) -- a key of the wrong type must stop it before it writes
begin_writing()

-- A list can only remove by searching. So letters are overwritten in place, and one search removes them all.
local GAP = '\0barrow: removed\0'
local budget, sought, removed, lowest, highest = 4e6, 0, 0, length, 0
local forgotten, copies_gone = {}, {}

-- The nth such body from the oldest, or else the first.
local function search(body, nth)
  local index = redis.call('LPOS', dead, body, 'RANK', -nth)
  budget = budget - (length - (index or 0))
  if index then return length - 1 - index end
  return nth > 1 and search(body, 1)
end

local function confirm(body, place)
  budget = budget - math.max(math.min(place, length - place), 0) / 16
  return place >= 0 and redis.call('LINDEX', dead, -1 - place) == body and place
end

local function place_of_ours(body, id)
  local rank, digest = redis.call('ZREVRANK', burials, id), redis.sha1hex(body)
  local copy = rank and redis.call('ZRANK', copies, copy_of(digest, redis.call('ZSCORE', burials, id), id))
  if not copy or forgotten[id] then return nil end
  local older, count = copies_of(digest)
  forgotten[id], copies_gone[digest] = true, (copies_gone[digest] or 0) + 1
  return (in_step or count == 1) and confirm(body, length - 1 - rank)
    or search(body, math.max(copy - older + 2 - copies_gone[digest], 1))
end

for at = 2, #ARGV, 3 do
  local body, id, guess = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local place
  if guess then place = confirm(body, guess) or search(body, 1) else place = place_of_ours(body, id) end
  if place then
    if replay then redis.call('LPUSH', ready, (guess and '' or id .. ' 1 0') .. '\n' .. body) end
    redis.call('LSET', dead, -1 - place, GAP)
    removed, lowest, highest = removed + 1, math.min(lowest, place), math.max(highest, place)
  end
  sought = sought + 1
  if budget <= 0 then break end
end

if removed > 0 then redis.call('LREM', dead, highest < length - lowest and -removed or removed, GAP) end
for id in pairs(forgotten) do forget_burial(id) end
return {sought, removed}

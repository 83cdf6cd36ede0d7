-- ARGV: offset, limit
-- Returns {task id, job id, msg, cause, time} for scheduled and retried tasks together, soonest first.
local offset, stop, found = tonumber(ARGV[1]), ARGV[1] + ARGV[2], {}
for _, key in ipairs({scheduled, retry}) do
  local wanted, from = #found + stop, 0
  while #found < wanted and from < stop + 10000 do -- with a bound, since lanes can be long
    local page = redis.call('ZRANGE', key, from, from + 199, 'WITHSCORES')
    if #page == 0 then break end
    for at = 1, #page, 2 do
      if not fields_of(page[at], 'barrow_lane')[1] then found[#found + 1] = {page[at], tonumber(page[at + 1])} end
    end
    from = from + 200
  end
end
table.sort(found, function(a, b) return a[2] < b[2] or (a[2] == b[2] and a[1] < b[1]) end)

local page = {}
for at = offset + 1, math.min(stop, #found) do
  page[#page + 1] = describe(found[at][1])
  page[#page][5] = math.min(found[at][2], 2 ^ 37)
end
return page

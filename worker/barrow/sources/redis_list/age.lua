-- Returns how long the next message on L has been seen to wait, or nil if only entries wait, which have no time.
begin_writing()
local since = note_arrivals()
if since then return now_ms() - since end
return redis.call('EXISTS', ready) == 0 and 0 or nil

-- Returns how long the next message on L has been seen to wait.
begin_writing()
local since = note_arrivals()
return since and now_ms() - since or 0

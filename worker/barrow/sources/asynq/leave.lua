-- Give up a name, and hand back what it still holds.
-- ARGV: name
check_keys()
begin_writing()
return dismiss(ARGV[1], 0)

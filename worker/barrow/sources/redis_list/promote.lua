-- Move delayed entries that are due, a bounded number at a time.
-- ARGV: the side that producers push to
-- Returns 1 if more may be due.
return promote(1024, SIDES[ARGV[1]]) and 1 or 0

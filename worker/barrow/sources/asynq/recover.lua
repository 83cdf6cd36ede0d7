-- Take the claims of barrow's workers whose lease has run out, whatever type they served.
-- ARGV: name, lease
check_keys()
begin_writing()
return recover(ARGV[1], tonumber(ARGV[2]), dismiss)

-- KEYS[1] is the list, L. Times are milliseconds on Redis's clock. ../leases/prelude.lua has the workers' keys.
--
--   L                   list  bare bodies: pushed on one side, and taken from the other
--   L:dead              list  bare bodies, newest on the left
--   {L}:ready           list  entries that have an id already; claimed before L
--   {L}:delayed         zset  entries, by when they fall due
--   {L}:errors          hash  a delayed retry's id -> its last error
--   {L}:claims:<name>   hash  number -> entry
--   {L}:causes          hash  a dead letter's id -> SHA-1 of its body, and then JSON about its death
--   {L}:burials         zset  those ids, by serial number: L:dead's order, unless another program changed that
--   {L}:copies          zset  <SHA-1><serial number><id>, in lexical order, to find the ids of a body.
--                             Another program's letter gets one at the next mark, with " <number>" for an id
--   {L}:taken           how many messages have been claimed from L; it expires when unused
--   {L}:arrivals        zset  times, by how many messages had arrived on L by then; it expires too
--   {L}:paused          exists while the list is paused
--
-- An entry is "<id> <attempt> <crashes>\n<body>". A first claim leaves the ticket before the newline empty,
-- as its id is <name>-<number>. No id starts with "{", so a body that does needs no newline, which saves a copy.
-- A serial number is the time in hundredths of a millisecond, or else one above the last, so none is used again.
-- A delayed entry whose ticket is only an id goes back onto L bare.
-- Redis does not undo a script that fails, so each move writes to its destination first.

local list = KEYS[1]
local own = '{' .. list .. '}:'
local dead, ready, delayed = list .. ':dead', own .. 'ready', own .. 'delayed'
local causes, burials, copies = own .. 'causes', own .. 'burials', own .. 'copies'
local errors, paused = own .. 'errors', own .. 'paused'

-- By the side that producers push to: their command, and the direction from the oldest message to the newest.
local SIDES = {left = {push = 'LPUSH', onward = -1}, right = {push = 'RPUSH', onward = 1}}


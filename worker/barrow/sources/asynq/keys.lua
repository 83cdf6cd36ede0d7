-- KEYS[1] is Q, "asynq:{<queue>}:". Asynq's keys are under it, with times in whole seconds.
-- barrow's are under Q .. "barrow:", with the workers' (../leases/prelude.lua), which all types share:
--
--   claims:<name>  hash  number -> task id
--   lane:<type>    zset  ids that a worker of another type moved out of its way, by when, in microseconds.
--                        Asynq sees them as scheduled, so they come back even if barrow never does.
--   due            zset  ids that barrow delayed, by the millisecond. Asynq's own score is that, rounded up
--   lanes          set   the types that have a lane
--   dead:<type>    zset  that type's part of the archive, by microseconds
--   filed          hash  archived id -> the type it is filed under
--   filing         hash  how far file_archive has scanned
--   processed      text  barrow's part of Asynq's counter of that name
--   tracked        hash  digest of a payload -> "<attempts by other servers when it was sent>:<task id>",
--                        until barrow itself finishes or discards that task
--
-- A task's hash gains these fields, which Asynq ignores:
--
--   barrow_id       its job's id: "<name>-<number>:<task id>" from its first claim, or the id it was sent under
--   barrow_since    when it first became pending, in nanoseconds, once its pending_since may no longer say so
--   barrow_digest   its field in `tracked`, if it has one
--   barrow_crashes  how many workers died holding it
--   barrow_lane     its type, while it is in a lane
--   barrow_cause    JSON about its death, while it is archived
--
-- Lua reads the type in a `msg`, and never writes one.

local queue = KEYS[1]
local own, tasks = queue .. 'barrow:', queue .. 't:'
local pending, active, leases, paused = queue .. 'pending', queue .. 'active', queue .. 'lease', queue .. 'paused'
local scheduled, retry = queue .. 'scheduled', queue .. 'retry'
local archived, completed = queue .. 'archived', queue .. 'completed'
local lanes, filed, tracked, exact = own .. 'lanes', own .. 'filed', own .. 'tracked', own .. 'due'

local function lane_key(kind) return own .. 'lane:' .. kind end
local function dead_key(kind) return own .. 'dead:' .. kind end

local LEASE_SECONDS, SKEW_SECONDS, UNSERVED_SECONDS, LANE_SECONDS = 30, 30, 30, 3600


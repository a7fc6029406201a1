-- The state that all writers of a shard share: its epoch, clock, events and deadlines.
-- Including this opens the shard. The script must end with shard.commit().
--#include base

local FORMAT = 1
local FIELDS = {
  'format', 'clock', 'wall', 'checked', 'settle', 'announced', 'version', 'events', 'stamp',
  'orders', 'connections', 'day', 'roll', 'hushed', 'turn', 'archived', 'epoch', 'replid',
}
local NUMERIC_FIELDS = 16
local REPLID_CHECK_GAP = 50
local CHANGED_KEPT = 600
local BELL_ROOMS = 50

local shard = {
  touched = {},       -- rooms whose figures changed in this call, as a list and as a set
  chores = {},        -- first letter of a deadline -> function(rest), which may return its cost
  before_commit = {}, -- functions that write what a module gathered; the last added runs first
}
local meta, stored, events, unlisted = {}, {}, {}, {}

do
  local values = call('HMGET', KEYS[1], unpack(FIELDS))
  for i, field in ipairs(FIELDS) do
    stored[field] = values[i] and (i <= NUMERIC_FIELDS and tonumber(values[i]) or values[i])
    meta[field] = stored[field] or (i <= NUMERIC_FIELDS and 0 or '')
  end
end
if meta.format > FORMAT then
  return cjson.encode({newer_format = meta.format})
end

-- Microseconds, never the same twice in a shard, so that a time alone is a cursor.
function shard.stamp()
  meta.stamp = math.max(meta.stamp + 1, now * 1000)
  return digits(meta.stamp)
end

function shard.emit(kind, viewer, room, detail)
  if config.backlog > 0 then
    events[#events + 1] = {kind, viewer or false, room or false, detail}
  end
end

function shard.touch(room)
  if not shard.touched[room] then
    shard.touched[room] = true
    shard.touched[#shard.touched + 1] = room
  end
end

-- Take a member off a sorted set at the end of the call, when one command does for them all.
function shard.unlist(key, member)
  unlisted[key] = unlisted[key] or {}
  unlisted[key][member] = true
end

function shard.list(key, score, member)
  if unlisted[key] then unlisted[key][member] = nil end
  call('ZADD', key, score, member)
end

-- Run a chore after `delay` on the shard's clock. Options are ZADD's. True if it is a new one.
function shard.schedule(chore, delay, ...)
  local command = {'ZADD', base .. 'deadlines', ...}
  command[#command + 1] = digits(meta.clock + delay)
  command[#command + 1] = chore
  return call(unpack(command)) == 1
end

function shard.cancel(chore)
  return call('ZREM', base .. 'deadlines', chore) == 1
end

-- Data may be missing. Until nodes have had time to refill, nothing expires and counts are stale.
function shard.unsettle()
  meta.settle = meta.clock + 2 * config.renewal
  if meta.announced == 0 then
    meta.announced = 1
    shard.emit('presence.reset')
  end
end

function shard.begin_epoch()
  local time = call('TIME')
  local seed = meta.epoch .. meta.replid .. base .. time[1] .. time[2]
  meta.epoch = string.sub(redis.sha1hex(seed), 1, 12)
  meta.announced = 0
end

local function read_replid()
  -- Where INFO is forbidden, the gap in a node's sequence still gives a rollback away.
  local info = redis.pcall('INFO', 'replication')
  meta.checked = now
  return type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or ''
end

if meta.format == 0 then
  meta.format, meta.clock, meta.replid = FORMAT, now, read_replid()
  -- Events are numbered from one again, which a leftover stream would refuse.
  call('UNLINK', base .. 'events', base .. 'cursors')
  shard.begin_epoch()
else
  -- Time in which nobody could call does not count against leases and deadlines.
  meta.clock = meta.clock + math.max(0, math.min(now - meta.wall, config.renewal))
  if math.abs(now - meta.checked) >= REPLID_CHECK_GAP or not request.lease then
    local replid = read_replid()
    if replid ~= meta.replid then
      meta.replid = replid
      shard.begin_epoch()
      if call('EXISTS', base .. 'leases') == 1 then shard.unsettle() end
    end
  end
end
meta.wall = now

local function append_events()
  meta.events = meta.events + #events
  -- An entry is a whole call's events. Its id is the number of the last one.
  call('XADD', base .. 'events', 'MINID', '~', digits(math.max(0, meta.events - config.backlog)),
    digits(meta.events) .. '-0', 'epoch', meta.epoch, 'at', digits(now), 'events',
    cjson.encode(events))
end

local function index_changes()
  meta.version = meta.version + 1
  local version, added = digits(meta.version), 0
  for _, room in ipairs(shard.touched) do
    added = added + call('ZADD', base .. 'changed', version, room)
  end
  if added > 0 then call('ZREMRANGEBYRANK', base .. 'changed', '0', digits(-CHANGED_KEPT - 1)) end
end

-- The bell says who rang, for which shard and which rooms. No rooms means: everybody, come and see.
local function ring()
  if request.lease and call('ZCARD', base .. 'leases') == 1 then return end
  local message = (request.lease and config.node or '') .. '\n' .. request.shard
  if #shard.touched <= BELL_ROOMS and meta.orders == (stored.orders or 0) then
    message = message .. '\n' .. table.concat(shard.touched, '\n')
  end
  -- An account that may not publish still has its counts repaired by each renewal.
  redis.pcall('PUBLISH', config.bell, message)
end

local function remove_unlisted()
  for key, set in pairs(unlisted) do
    local members = {}
    for member in pairs(set) do members[#members + 1] = member end
    if #members > 0 then call('ZREM', key, unpack(members)) end
  end
end

function shard.commit()
  remove_unlisted()
  for i = #shard.before_commit, 1, -1 do shard.before_commit[i]() end
  if #events > 0 then append_events() end
  if #shard.touched > 0 then index_changes() end
  if #shard.touched > 0 or meta.orders ~= (stored.orders or 0) then ring() end
  local changes = {}
  for i, field in ipairs(FIELDS) do
    if meta[field] ~= stored[field] then
      changes[#changes + 1] = field
      changes[#changes + 1] = i <= NUMERIC_FIELDS and digits(meta[field]) or meta[field]
    end
  end
  if #changes > 0 then call('HSET', KEYS[1], unpack(changes)) end
end

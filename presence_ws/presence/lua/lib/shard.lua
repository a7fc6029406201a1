-- The state that all writers of a shard share: its epoch, clock and event stream.
-- Including this loads that state into `meta`. The script must end with shard.commit().
--
-- meta     hash        see empty_meta
-- changed  sorted set  room -> the shard's version at its last change, for the latest few hundred
--#include modules
--#include server

-- The fields, with the values that they have until they are stored.
local function empty_meta()
  return {
    format = 0,
    clock = 0,             -- milliseconds that pass only while nodes are calling
    last_call_at = 0,      -- on Redis's own clock
    server_checked_at = 0,
    memory_check_due = 0,  -- on the shard's clock
    recovering_until = 0,  -- on the shard's clock; 0 when no data is missing
    reset_announced = 0,   -- 1 once this epoch has had its presence.reset event
    version = 0,           -- counts calls that changed a room
    events = 0,            -- the number of the last event
    stamp = 0,             -- the last one given out
    last_action = 0,       -- stamp of the last kick or ban
    last_policy = 0,       -- stamp of the last entry in policy_log (see policies.lua)
    last_removal = 0,      -- stamp of the last entry in removals (see removals.lua)
    connections = 0,
    day = 0,               -- days since 1970, in the deployment's time zone
    reconcile = 0,         -- see reconcile.lua
    counts_unreliable = 0, -- likewise
    repair_version = 0,    -- see archive_confirm.lua
    archived = 0,          -- the serial of the last SQL transaction that this shard reflects
    full = 0,              -- 1 while Redis is at its maxmemory
    evicted_keys = 0,      -- the server's count of them, when last looked at
    evicted_at = 0,        -- on the shard's clock; 0 once the damage is repaired (see eviction.lua)
    late_until = 0,        -- on the shard's clock; till then, some node's changes may be missing
    members_due = 0,       -- on the shard's clock; the first of member_checks (see members.lua)
    members_shared = 0,    -- the version of the latest in member_news
    watched_until = 0,     -- on the shard's clock; 0 when no node watches statuses (status_log.lua)
    status_version = 0,    -- counts calls that changed a status meanwhile
    logged_at = 0,         -- follows last_call_at for as long as every call keeps the status log
    epoch = '',
    settled_epoch = '',    -- the last in which a recovery has ended
    replid = '',           -- the server's replication id
    run_id = '',           -- the server's
    rebuild_cursor = '',   -- see eviction.lua
  }
end
-- Where the stored format has another name for a field.
local STORED_AS = {
  last_call_at = 'wall', server_checked_at = 'checked', recovering_until = 'settle',
  reset_announced = 'announced', last_action = 'orders', reconcile = 'roll',
  counts_unreliable = 'hushed', repair_version = 'turn',
}
local SERVER_CHECK_GAP = 50
local CHANGED_KEPT = 600
local ROOMS_PER_NOTIFICATION = 50

local shard = {
  touched = {},       -- rooms whose figures changed in this call, as a list and as a set
  before_commit = {}, -- functions that write what a module collected; the last added runs first
  has_webhook = nil,  -- looked up when first needed
}
-- `stored` keeps the fields as they were read, so that commit writes only those that changed.
local meta, stored, events = empty_meta(), empty_meta(), {}

do
  local names = {}
  for field in pairs(meta) do names[#names + 1] = STORED_AS[field] or field end
  local values, i = call('HMGET', KEYS[1], unpack(names)), 0
  for field, empty in pairs(meta) do  -- in the same order
    i = i + 1
    local value = values[i] and (empty == 0 and to_number(values[i]) or values[i])
    meta[field], stored[field] = value or empty, value
  end
end
if meta.format > FORMAT then
  return cjson.encode({newer_format = meta.format})
end

-- The time in microseconds, made unique within the shard, so that lists can be paged by it.
function shard.stamp()
  meta.stamp = math.max(meta.stamp + 1, now * 1000)
  return digits(meta.stamp)
end

-- Add members to a sorted set, each with a new stamp. Returns a table that is true at the index of
-- each one that was there already, and so keeps its old stamp.
function shard.add_stamped(key, members)
  local rows, was_there = {}, {}
  for i = 1, #members do append_pair(rows, shard.stamp(), members[i]) end
  if call('ZADD', key, 'NX', unpack(rows)) < #members then
    for i, stamp in ipairs(call('ZMSCORE', key, unpack(members))) do
      was_there[i] = tonumber(stamp) ~= tonumber(rows[2 * i - 1])
    end
  end
  return was_there
end

function shard.emit(kind, viewer, room, detail)
  if config.backlog > 0 then
    events[#events + 1] = {kind, viewer or false, room or false, detail}
  end
end

-- An event that webhooks never see.
function shard.emit_for_archiver(kind, viewer, room, detail)
  if config.archive then shard.emit('figures.' .. kind, viewer, room, detail) end
end

-- A webhook that is being rolled out is not in this node's settings yet, but it has a cursor.
local function has_webhook_cursor()
  for _, consumer in ipairs(call('HKEYS', base .. 'cursors')) do
    if find(consumer, '^webhook:') then return true end
  end
  return false
end

-- An event that the archiver has no use for.
function shard.emit_for_webhooks(kind, viewer, room)
  if shard.has_webhook == nil then shard.has_webhook = config.webhooks or has_webhook_cursor() end
  if shard.has_webhook then shard.emit(kind, viewer, room) end
end

-- Mark the room's figures as changed, so that its viewers are told.
function shard.touch(room)
  if not shard.touched[room] then
    shard.touched[room] = true
    shard.touched[#shard.touched + 1] = room
  end
end

-- Data may be missing. Until nodes have had time to refill, nothing expires and counts are stale.
function shard.begin_recovery()
  meta.recovering_until = math.max(meta.recovering_until, meta.clock + 2 * config.slowest_renewal)
  if meta.reset_announced == 0 then
    meta.reset_announced = 1
    shard.emit('presence.reset')
  end
end

function shard.begin_epoch()
  local time = call('TIME')
  local seed = meta.epoch .. meta.replid .. base .. time[1] .. time[2]
  meta.epoch = string.sub(redis.sha1hex(seed), 1, 12)
  meta.reset_announced = 0
end

-- A restart or a failover may have lost data, and changes the replication id. So does the first
-- backup or replica, which loses nothing: the server is then still the same process.
local function note_identity(info)
  local replid = info('master_replid')
  if replid == meta.replid and (meta.run_id ~= '' or replid == '') then return end
  local run_id = server.info('server')('run_id')  -- differs for each server, and after a restart
  local was_promoted = string.find(info('master_replid2'), '[^0]')
  local moved = replid ~= meta.replid and (run_id ~= meta.run_id or was_promoted)
  meta.replid, meta.run_id = replid, run_id
  if moved and stored.format then
    shard.begin_epoch()
    if call('EXISTS', base .. 'leases') == 1 then shard.begin_recovery() end
  end
end

local function note_memory(info)
  local found = server.memory(info, meta.full == 1)
  meta.full = found.is_full and 1 or 0
  -- With no maxmemory it can neither fill up nor evict, so all that can change is that setting.
  meta.memory_check_due = found.has_limit and 0 or meta.clock + math.floor(config.renewal / 2)
  -- A shard from a release that kept no such count starts counting here.
  local known = stored.evicted_keys or (stored.format and found.evicted_keys) or 0
  meta.evicted_keys = found.evicted_keys
  if found.evicted_keys == known or found.evicted_keys == 0 then return end
  meta.evicted_at = meta.clock
  -- Lists of members have an expiry, as figures do.
  if config.member_rooms or not found.evicts_only_figures then
    meta.rebuild_cursor, meta.counts_unreliable = '0', 1
  end
end

local function check_server()
  meta.server_checked_at = now
  if request.lease and meta.clock < meta.memory_check_due then
    note_identity(server.info('replication'))
  else
    local info = server.info('replication', 'memory', 'stats')
    note_identity(info)
    note_memory(info)
  end
end

if meta.format == 0 then
  meta.format, meta.clock = FORMAT, now
  check_server()
  -- Events are numbered from one again, and XADD would refuse those ids in a leftover stream.
  call('UNLINK', base .. 'events', base .. 'cursors')
  shard.begin_epoch()
else
  -- Time in which nobody could call does not count against leases and deadlines.
  meta.clock = meta.clock + math.max(0, math.min(now - meta.last_call_at, config.renewal))
  if math.abs(now - meta.server_checked_at) >= SERVER_CHECK_GAP or not request.lease then
    check_server()
  end
end
if meta.watched_until > 0 and meta.logged_at == meta.last_call_at then meta.logged_at = now end
meta.last_call_at = now

local function append_events()
  meta.events = meta.events + #events
  -- An entry is a whole call's events. Its id is the number of the last one.
  call('XADD', base .. 'events', 'MINID', '~', digits(math.max(0, meta.events - config.backlog)),
    digits(meta.events) .. '-0', 'epoch', meta.epoch, 'at', digits(now), 'events',
    cjson.encode(events))
end

local function index_changes()
  meta.version = meta.version + 1
  local version, rows = digits(meta.version), {}
  for _, room in ipairs(shard.touched) do append_pair(rows, version, room) end
  if call_on_all('ZADD', base .. 'changed', rows) > 0 then
    call('ZREMRANGEBYRANK', base .. 'changed', '0', digits(-CHANGED_KEPT - 1))
  end
end

-- The message's lines are the sending node, the shard and the names that changed. With no names
-- it asks every node to call. If the caller holds the only lease, there is nobody to tell.
function shard.notify(names)
  if request.lease and call('ZCARD', base .. 'leases') == 1 then return end
  local message = (request.lease and config.node or '') .. '\n' .. request.shard
  -- The account may lack PUBLISH. Nodes then learn of changes at their next renewal.
  redis.pcall('PUBLISH', config.channel, names and message .. '\n' .. names or message)
end

-- Whether this call wrote something that every node must read.
local function concerns_all()
  return meta.last_action ~= (stored.last_action or 0)
    or meta.last_policy ~= (stored.last_policy or 0)
    or meta.last_removal ~= (stored.last_removal or 0)
end

local function notify_nodes()
  local only_rooms = not concerns_all()
  local is_short = #shard.touched <= ROOMS_PER_NOTIFICATION
  shard.notify(only_rooms and is_short and table.concat(shard.touched, '\n'))
end

function shard.commit()
  for i = #shard.before_commit, 1, -1 do shard.before_commit[i]() end
  if #events > 0 then append_events() end
  if #shard.touched > 0 then index_changes() end
  if #shard.touched > 0 or concerns_all() then notify_nodes() end
  local changes = {}
  for field, value in pairs(meta) do
    if value ~= stored[field] then
      local text = type(value) == 'number' and digits(value) or value
      append_pair(changes, STORED_AS[field] or field, text)
    end
  end
  call_on_all('HSET', KEYS[1], changes)
end

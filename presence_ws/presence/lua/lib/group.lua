-- A group is the shards that one Redis is sure to hold together: all of them on a single server,
-- and one on a Cluster. They share an epoch, a clock, leases, timers and a log of changes.
--
-- Including this loads the group's state into `meta`. The script must end with group.commit().
--
-- group  hash  the fields of `meta`. One that is not stored is 0, or '' if it is in TEXT.
--     clock             milliseconds that pass only while somebody is calling
--     last_call_at      on Redis's own clock
--     epoch             random, and new whenever data may have been lost
--     settled_epoch     the last in which a recovery has ended
--     recovering_until  on the group's clock; 0 when no data is missing
--     reset_announced   1 once this epoch has had its presence.reset event
--     stamp             the last one given out
--     full              1 while Redis is at its maxmemory
--     evicted_at        on the group's clock; 0 once the damage is repaired
--     replid, run_id, evicted_keys  what the server last said of itself
--     Other files name the fields that they add.
-- meta   hash  of each shard: its format, and how far its events and its archiving have come
--#include server

local group = {
  before_commit = {},  -- functions that write what a file has collected; the last added runs first
  silent_since = nil,  -- set if nobody has called for so long that nodes or Redis must have failed
  is_announcing_reset = false,
}

local TEXT = {
  epoch = '', settled_epoch = '', replid = '', run_id = '',
  rebuild_cursor = '', overdue_cursor = '',
}
local EMPTY = {__index = function(_, field) return TEXT[field] or 0 end}
local stored = setmetatable({}, EMPTY)
do
  local flat = call('HGETALL', KEYS[1])
  for i = 1, #flat, 2 do
    local field = flat[i]
    stored[field] = TEXT[field] and flat[i + 1] or flat[i + 1] + 0
  end
end
-- Its own fields are those that this call has set.
local meta = setmetatable({}, {__index = stored})

-- The time in microseconds, made unique within the group.
function group.stamp()
  meta.stamp = math.max(meta.stamp + 1, now * 1000)
  return digits(meta.stamp)
end

function group.is_recovering()
  return meta.recovering_until > meta.clock
end

-- For so many milliseconds at least, nothing expires and counts are stale.
function group.recover_for(delay)
  meta.recovering_until = math.max(meta.recovering_until, meta.clock + delay)
end

-- Webhooks may have missed events.
function group.announce_reset()
  if meta.reset_announced == 0 then meta.reset_announced, group.is_announcing_reset = 1, true end
end

-- Data may be missing. Nodes get time to refill.
function group.begin_recovery()
  group.recover_for(2 * config.slowest_renewal)
  group.announce_reset()
end

function group.begin_epoch()
  local time = call('TIME')
  meta.epoch = sub(redis.sha1hex(meta.epoch .. meta.replid .. home .. time[1] .. time[2]), 1, 12)
  meta.reset_announced = 0
end

-- The message is the sending node, the group's first shard and what changed, with tabs between.
-- With no changes it asks every node to call. Returns how many heard it.
function group.notify(changes)
  local message = (request.lease and config.node or '') .. '\t' .. FIRST_SHARD
  -- The account may lack PUBLISH. Nodes then learn of changes at their next renewal.
  return tonumber(redis.pcall('PUBLISH', config.channel, message .. (changes or ''))) or 0
end

function group.commit()
  for i = #group.before_commit, 1, -1 do group.before_commit[i]() end
  local changes = {}
  for field, value in pairs(meta) do
    if value ~= stored[field] then
      append_pair(changes, field, TEXT[field] and value or digits(value))
    end
  end
  call_on_all('HSET', KEYS[1], changes)
end

do
  local SERVER_CHECK_GAP = 50
  -- Milliseconds beyond a renewal. A running node notices a failed call within that.
  local SILENCE = 4000

  -- A node that has closed its lease (leases.lua) has nothing to refill.
  local function may_have_nodes()
    for _, lease in ipairs(call('HVALS', home .. 'sequences')) do
      if not cjson.decode(lease).closed then return true end
    end
    return false
  end

  -- A restart or a failover may have lost data, and changes the replication id. So does the first
  -- backup or replica, which loses nothing: the server is then still the same process.
  local function note_identity(info)
    local replid = info('master_replid')
    if replid == meta.replid then return end
    local run_id = server.info('server')('run_id')
    local has_moved = run_id ~= meta.run_id or find(info('master_replid2'), '[^0]')
    meta.replid, meta.run_id = replid, run_id
    if has_moved and stored.format > 0 then
      group.begin_epoch()
      if may_have_nodes() then group.begin_recovery() end
    end
  end

  local function note_memory(info)
    local found = server.memory(info, meta.full == 1)
    meta.full = found.is_full and 1 or 0
    -- With no maxmemory it can neither fill up nor evict, so all that can change is that setting.
    meta.memory_check_due = found.has_limit and 0 or meta.clock + math.floor(config.renewal / 2)
    local has_evicted = found.evicted_keys > 0 and found.evicted_keys ~= meta.evicted_keys
    meta.evicted_keys = found.evicted_keys
    if has_evicted then meta.evicted_at = meta.clock end
    if has_evicted and not found.evicts_only_figures then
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

  -- Format 1 kept in each shard what is now the group's.
  local function take_over_from_format_1(own)
    local last_call_at, stamp, replid, run_id, evicted_at =
      unpack(call('HMGET', own .. 'meta', 'wall', 'stamp', 'replid', 'run_id', 'evicted_at'))
    meta.last_call_at = math.max(meta.last_call_at, to_number(last_call_at))
    meta.converting_from, meta.stamp = meta.last_call_at, math.max(meta.stamp, to_number(stamp))
    if to_number(evicted_at) > 0 then call('HSET', own .. 'meta', 'archived', '0') end
    local has_moved = replid ~= meta.replid and run_id ~= meta.run_id
    if to_number(evicted_at) > 0 or has_moved and call('EXISTS', own .. 'leases') == 1 then
      group.announce_reset()
    end
  end

  -- Redis is new or was emptied. Or its shards are of format 1, or were in other groups, and then
  -- they hold presence that no lease accounts for. Returns their newest format.
  local function create()
    local formats, newest = {}, 0
    for shard = FIRST_SHARD, LAST_SHARD do
      formats[shard] = to_number(call('HGET', base_of(shard) .. 'meta', 'format'))
      newest = math.max(newest, formats[shard])
    end
    if newest > FORMAT then return newest end

    -- It has the viewers of shards that are now out of reach, where nobody could take them out.
    if meta.size > config.group_size then call('UNLINK', home .. 'seen') end
    meta.format, meta.size, meta.clock = FORMAT, config.group_size, now
    check_server()
    group.begin_epoch()
    for shard = FIRST_SHARD, LAST_SHARD do
      local own = base_of(shard)
      if formats[shard] == 1 then take_over_from_format_1(own) end
      -- What Redis evicted may be this group's hash, and more. The archiver then sends all back.
      if formats[shard] == FORMAT and meta.evicted_at > 0 then
        call('HSET', own .. 'meta', 'archived', '0')
      end
      if own ~= home then call('UNLINK', own .. 'group') end
      call('UNLINK', own .. 'leases', own .. 'sequences', own .. 'deadlines', own .. 'walks',
        own .. 'rebuilding')
      -- Events are numbered from one again, and XADD would refuse those ids in a leftover stream.
      if formats[shard] == 0 then call('UNLINK', own .. 'events', own .. 'cursors') end
      call('HSET', own .. 'meta', 'format', digits(FORMAT))
    end
    if newest > 0 then
      meta.rebuild_cursor, meta.evicted_at = '0', 0
      group.recover_for(1)
    end
    -- Nodes that listen already have viewers whom Redis lacks.
    if group.notify() > 0 then group.begin_recovery() end
    return newest
  end

  local newest = meta.format
  if newest <= FORMAT and meta.size ~= config.group_size then
    newest = create()
  elseif newest == FORMAT then
    -- Time in which nobody could call does not count against leases and deadlines.
    meta.clock = meta.clock + math.max(0, math.min(now - meta.last_call_at, config.renewal))
    local is_regular = request.lease or request.is_regular  -- a node's, or the archiver's
    if math.abs(now - meta.server_checked_at) >= SERVER_CHECK_GAP or not is_regular then
      check_server()
    end
  end
  if newest > FORMAT then return cjson.encode({newer_format = newest}) end

  if meta.last_call_at > 0 and now - meta.last_call_at >= config.renewal + SILENCE then
    group.silent_since = meta.last_call_at
    meta.overdue_cursor, meta.overdue_until = '0', 0
  end
  meta.last_call_at = now
end

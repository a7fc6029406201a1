-- Repairs a shard after Redis has evicted keys.
--
-- Redis does not say which keys it took, and sets that disagree with one another would keep ghosts
-- for ever. So once evictions have stopped, all presence in the shard is deleted, and nodes refill
-- it as after any loss. Figures come back from SQL. Until then counts are marked stale.
--
-- meta.rebuild_cursor is '' if presence is intact, and otherwise the place of a SCAN.
--#include moderation
--#include rooms

local eviction = modules.define(function(eviction)
  local KEYS_PER_STEP = '1000'
  local PER_NAME = {room = true, viewer = true, lease = true, listed = true, details = true}
  local SHARED = {
    'leases', 'sequences', 'deadlines', 'walks', 'rooms', 'extra', 'connections', 'online',
    'member_checks', 'member_news',
  }

  local function delete_shared_keys()
    for _, name in ipairs(SHARED) do call('UNLINK', base .. name) end
    meta.connections = 0
  end

  -- One page of the SCAN. The timers are gone, so those that trim other keys are set again.
  local function delete_some()
    local page = call('SCAN', meta.rebuild_cursor, 'MATCH', base .. '*', 'COUNT', KEYS_PER_STEP)
    for _, key in ipairs(page[2]) do
      local kind, name = string.match(key, '^(%l+):?(.*)', #base + 1)
      if PER_NAME[kind] then call('UNLINK', key) end
      if kind == 'departed' then rooms.set_departure_timers({name}) end
      if kind == 'orders' then moderation.set_timers() end
    end
    meta.rebuild_cursor = page[1] == '0' and '' or page[1]
  end

  -- Call this while meta.evicted_at is set. True while presence is being deleted: no lease may be
  -- opened or used meanwhile.
  function eviction.repair()
    local begun = meta.rebuild_cursor ~= '' and meta.rebuild_cursor ~= '0'
    if not begun and meta.clock - meta.evicted_at < 2 * config.renewal then return false end
    local deleting = meta.rebuild_cursor ~= ''
    if deleting then
      if not begun then
        shard.begin_epoch()
        delete_shared_keys()
      end
      shard.begin_recovery()
      delete_some()
    end
    -- With no transaction on record, the archiver sends back every room's figures and every ban.
    if meta.rebuild_cursor == '' then meta.evicted_at, meta.archived = 0, 0 end
    return deleting
  end
end)

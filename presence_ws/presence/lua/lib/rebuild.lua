-- Deletes all presence in a group, so that nodes fill it anew. Figures, bans, policies and events
-- stay. That is needed in three cases:
--
-- - Redis has evicted keys. It does not say which, and sets that disagree with their records would
--   keep ghosts for ever. This waits until the evictions have stopped.
-- - The shards were in other groups (see group.lua).
-- - The shards were written in format 1. Only then is nothing missing, so whoever was present is
--   not just deleted: they leave, at the time when the last older node called.
--
-- Each step is atomic and small, so a node can die at any point and any other goes on.
--
-- rebuilding  hash  each key that the SCAN has found and that needs work -> how far that has come
-- meta  rebuild_cursor: '' if presence is intact, and otherwise the place of the SCAN, or SCANNED
--       converting_from: while format 1 is being converted, when its last node called
--#include rooms
--#include site
--#include sweep

local rebuild = {
  -- kind of key -> function(key, name, shard, progress), for a key that is not simply kept. It may
  -- return its cost, counted in viewers, and then its progress (at first '0') if it has more to do.
  handlers = {},
  PAGE = 250,  -- entries of one key that a handler takes at a time
}
on_demand(function()
  local WORK, ROOM_COST = 1000, 20  -- viewers' worth
  local SCANNED = 'done'
  local queue = home .. 'rebuilding'

  local function delete(key)
    call('UNLINK', key)
  end

  local PRESENCE = 'holds lease leases renewals sequences rooms changes'
  local FORMAT_1 = 'viewer details tabs extra connections changed status_log member_checks '
    .. 'member_news policy_readers removals browsers kept'
  for kind in string.gmatch(PRESENCE .. ' ' .. FORMAT_1, '%S+') do
    rebuild.handlers[kind] = delete
  end

  -- A page of a set of format 1 leaves that place.
  local function see_off(key, place, shard)
    local viewers, till = call('ZRANGE', key, '0', digits(rebuild.PAGE - 1)), meta.converting_from
    local pending = place.pending
    for i, viewer in ipairs(viewers) do
      if place.is_site then known_shards[viewer] = shard end
      pending.gone[i], pending.dates[viewer] = viewer, till
      append_pair(pending.left_at, digits(till * place.unit), viewer)
    end
    places.save(place)
    if key ~= place.set then call_on_all('ZREM', key, viewers) end
    sweep.expect_returns(#viewers, till, config.lease)
    return ROOM_COST + #viewers, #viewers == rebuild.PAGE and '0'
  end

  function rebuild.handlers.room(key, room, shard)
    if meta.converting_from == 0 then return delete(key) end
    known_shards[room] = shard
    return see_off(key, places.open(room), shard)
  end

  function rebuild.handlers.online(key, _, shard)
    if meta.converting_from == 0 then return delete(key) end
    return see_off(key, places.open(SITE), shard)
  end

  -- The timers are gone, so those that trim other keys are set again.
  function rebuild.handlers.seen(key, _, shard)
    site.set_timers(NONE)
    if shard == FIRST_SHARD then return end
    local page, rows = call('ZPOPMIN', key, digits(rebuild.PAGE)), {}
    for i = 1, #page, 2 do append_pair(rows, page[i + 1], page[i]) end
    call_on_all('ZADD', home .. 'seen', rows, 'GT')
    return 1 + #page / 2, #page == 2 * rebuild.PAGE and '0'
  end

  function rebuild.handlers.users(_, _, shard)
    site.set_timers({shard})
  end

  function rebuild.handlers.departed(_, room)
    rooms.set_timers({room})
  end

  function rebuild.handlers.meta(key)
    local unused = {}
    for _, field in ipairs(call('HKEYS', key)) do
      local is_kept = field == 'format' or field == 'events' or field == 'archived'
        or field == 'turn'
      -- Consumers' fields have a colon (see stream.lua).
      if not (is_kept or find(field, ':')) then unused[#unused + 1] = field end
    end
    call_on_all('HDEL', key, unused)
  end

  -- The key's handler if it has one, its name and its shard.
  local function parse(key)
    local tag, kind, name = match(key, '^{(...)}:([%l_]+):?(.*)', #config.prefix + 2)
    local at = tag and find(config.tags, tag .. ' ', 1, true)
    return at and rebuild.handlers[kind], name, at and (at - 1) / 4
  end

  local function scan()
    local pattern = FIRST_SHARD == LAST_SHARD and home .. '*' or config.prefix .. ':{???}:*'
    local page = call('SCAN', meta.rebuild_cursor, 'MATCH', pattern, 'COUNT', digits(WORK))
    local rows = {}
    for _, key in ipairs(page[2]) do
      local handle = parse(key)
      if handle == delete then delete(key) elseif handle then append_pair(rows, key, '0') end
    end
    call_on_all('HSET', queue, rows)
    meta.rebuild_cursor = page[1] == '0' and SCANNED or page[1]
  end

  -- Returns whether the queue is empty now.
  local function work_off_queue()
    local rows, budget, done = call('HGETALL', queue), WORK, {}
    for i = 1, #rows, 2 do
      local key, progress = rows[i], rows[i + 1]
      local handle, name, shard = parse(key)
      while progress and budget > 0 do
        local cost
        cost, progress = handle(key, name, shard, progress)
        budget = budget - (cost or 1)
      end
      if progress then call('HSET', queue, key, progress) else done[#done + 1] = key end
      if budget <= 0 then break end
    end
    call_on_all('HDEL', queue, done)
    return #done == #rows / 2
  end

  local function delete_some()
    if meta.rebuild_cursor == '0' then
      if meta.evicted_at > 0 then group.begin_epoch() end
      -- A scan (reconcile.lua) whose timer is gone would never end. The recovery begins new ones.
      call('UNLINK', queue, home .. 'walks')
    end
    local has_lost_nothing = meta.converting_from > 0 and meta.evicted_at == 0
    if has_lost_nothing then group.recover_for(1) else group.begin_recovery() end
    if meta.rebuild_cursor ~= SCANNED and call('EXISTS', queue) == 0 then scan() end
    if work_off_queue() and meta.rebuild_cursor == SCANNED then meta.rebuild_cursor = '' end
  end

  -- True while presence is being deleted: no lease may be opened or used meanwhile.
  function rebuild.step()
    local has_begun = meta.converting_from > 0
      or (meta.rebuild_cursor ~= '' and meta.rebuild_cursor ~= '0')
    local is_evicting = meta.evicted_at > 0 and meta.clock - meta.evicted_at < 2 * config.renewal
    if is_evicting and not has_begun then return false end
    local is_deleting = meta.rebuild_cursor ~= ''
    if is_deleting then delete_some() end
    if meta.rebuild_cursor ~= '' then return true end

    -- With no transaction on record, the archiver sends back every room's figures and every ban.
    for shard = FIRST_SHARD, meta.evicted_at > 0 and LAST_SHARD or -1 do
      call('HSET', base_of(shard) .. 'meta', 'archived', '0')
    end
    meta.evicted_at, meta.converting_from = 0, 0
    return is_deleting
  end
end)

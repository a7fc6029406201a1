-- Deletes all presence in a group, so that nodes refill it as after any loss. Figures, bans,
-- policies and events stay. That is needed in two cases:
--
-- - Redis has evicted keys. It does not say which, and sets that disagree with their records would
--   keep ghosts for ever. This waits until the evictions have stopped.
-- - The shards were written in format 1, or in other groups (see group.lua).
--
-- Each step is atomic and may be repeated, so a node can die at any point.
--
-- meta  rebuild_cursor: '' if presence is intact, and otherwise the place of a SCAN
--       converting_from: while format 1 is being converted, when its last node called
--#include rooms
--#include site

local rebuild = {
  -- kind of key -> function(key, name, shard), for a key that is not simply kept. It returns true
  -- if it has more to do.
  handlers = {},
}
do
  local PAGE = 1000
  local budget = 2 * PAGE  -- viewers that are moved in one call

  local function delete(key)
    call('UNLINK', key)
  end

  local PRESENCE = 'holds lease leases renewals sequences rooms changes'
  local FORMAT_1 = 'viewer details tabs extra connections changed status_log member_checks member_news '
    .. 'policy_readers removals browsers kept'
  for kind in string.gmatch(PRESENCE .. ' ' .. FORMAT_1, '%S+') do rebuild.handlers[kind] = delete end

  -- Move a page of a set into others. `score_of` is given each old score.
  local function move(key, score_of, into, users)
    local page = budget > 0 and call('ZPOPMIN', key, digits(math.min(PAGE, budget))) or NONE
    local rows, user_rows = {}, {}
    for i = 1, #page, 2 do
      append_pair(rows, score_of(page[i + 1]), page[i])
      if users and not is_guest(page[i]) then append_pair(user_rows, rows[i], page[i]) end
    end
    if #rows > 0 then call('ZADD', into, 'GT', unpack(rows)) end
    call_on_all('ZADD', users, user_rows)
    budget = budget - #page / 2
    return call('EXISTS', key) == 1
  end

  -- Those who were present when the old nodes stopped have left then.
  function rebuild.handlers.room(key, room, shard)
    if meta.converting_from == 0 then return delete(key) end
    rooms.set_timers({room})
    return move(key, function() return digits(meta.converting_from) end, base_of(shard) .. 'departed:' .. room)
  end

  function rebuild.handlers.online(key, _, shard)
    if meta.converting_from == 0 then return delete(key) end
    local stamp = digits(meta.converting_from * 1000)
    site.set_timers({shard})
    return move(key, function() return stamp end, home .. 'seen', base_of(shard) .. 'users')
  end

  -- The timers are gone, so those that trim other keys are set again.
  function rebuild.handlers.seen(key, _, shard)
    site.set_timers(NONE)
    return shard ~= FIRST_SHARD and move(key, function(score) return score end, home .. 'seen')
  end

  function rebuild.handlers.users(_, _, shard)
    site.set_timers({shard})
  end

  function rebuild.handlers.departed(_, room)
    rooms.set_timers({room})
  end

  function rebuild.handlers.meta(key)
    for _, field in ipairs(call('HKEYS', key)) do
      local is_kept = field == 'format' or field == 'events' or field == 'archived' or field == 'turn'
      -- Consumers' fields have a colon (see stream.lua).
      if not (is_kept or find(field, ':')) then call('HDEL', key, field) end
    end
  end

  local function scan()
    local pattern = FIRST_SHARD == LAST_SHARD and home .. '*' or config.prefix .. ':{???}:*'
    local page = call('SCAN', meta.rebuild_cursor, 'MATCH', pattern, 'COUNT', digits(PAGE))
    local has_more = false
    for _, key in ipairs(page[2]) do
      local tag, kind, name = match(key, '^{(...)}:([%l_]+):?(.*)', #config.prefix + 2)
      local at = tag and find(config.tags, tag .. ' ', 1, true)
      local handle = at and rebuild.handlers[kind]
      has_more = handle and handle(key, name, (at - 1) / 4) or has_more
    end
    if not has_more then meta.rebuild_cursor = page[1] == '0' and '' or page[1] end
  end

  -- True while presence is being deleted: no lease may be opened or used meanwhile.
  function rebuild.step()
    local has_begun = meta.rebuild_cursor ~= '' and meta.rebuild_cursor ~= '0'
    if meta.evicted_at > 0 and not has_begun and meta.clock - meta.evicted_at < 2 * config.renewal then
      return false
    end
    local is_deleting = meta.rebuild_cursor ~= ''
    if is_deleting then
      if not has_begun and meta.evicted_at > 0 then group.begin_epoch() end
      group.begin_recovery()
      scan()
    end
    if meta.rebuild_cursor ~= '' then return true end

    -- With no transaction on record, the archiver sends back every room's figures and every ban.
    for shard = FIRST_SHARD, meta.evicted_at > 0 and LAST_SHARD or -1 do
      call('HSET', base_of(shard) .. 'meta', 'archived', '0')
    end
    meta.evicted_at, meta.converting_from = 0, 0
    return is_deleting
  end
end

-- Kicks and bans. Each is an action in the viewer's shard.
--
-- orders          sorted set  action -> stamp. An action is KICK viewer \n room, or BANS viewer \n.
--                             Room '' is everywhere.
-- bans:<viewer>   hash        room -> when the ban ends
-- reason:<stamp>  string      what the viewer is told of that kick, if the operator gave a reason
--
-- While a kick is kept, it also bars the visits that it ended from resuming. A new visit lifts that
-- for its room: it sets a timer that ends with that kick, and so before any later one.
--#include rebuild

local moderation = {}
on_demand(function()
  local ACTIONS_CHANGED = 'm'  -- of a shard
  local DROP_ACTION, RETURNED = 'o', 'n'  -- timers: of an action, and of viewer \n room
  local KICK, BANS = 'k', 'b'
  local LIFT_KEPT, PAGE = 3600000, 200

  local function post(action, kept, ...)
    call('ZADD', base .. 'orders', group.stamp(), action)
    timers.set(DROP_ACTION .. action, kept, ...)
    changes.note(ACTIONS_CHANGED, request.shard)
  end

  function moderation.kick(viewer, room, reason)
    post(KICK .. viewer .. '\n' .. room, config.kick_kept)
    if reason then
      call('SET', base .. 'reason:' .. digits(meta.stamp), reason, 'PX', digits(config.kick_kept))
    end
  end

  local function kick_ends(viewer, room)
    local timer = DROP_ACTION .. KICK .. viewer .. '\n'
    return math.max(timers.due(timer), timers.due(timer .. room))
  end

  function moderation.is_kicked(viewer, room)
    return kick_ends(viewer, room) > timers.due(RETURNED .. viewer .. '\n' .. room)
  end

  function moderation.note_return(viewer, room)
    local ends = kick_ends(viewer, room)
    if ends > 0 then timers.set(RETURNED .. viewer .. '\n' .. room, ends - meta.clock) end
  end

  function moderation.ban(viewer, room, ends)
    local key = base .. 'bans:' .. viewer
    local bans = call('HGETALL', key)
    for i = 1, #bans, 2 do
      if tonumber(bans[i + 1]) <= now then call('HDEL', key, bans[i]) end
    end
    call('HSET', key, room, digits(ends))
    post(BANS .. viewer .. '\n', ends - now, 'GT')
    events.add(request.shard, {'ban.set', viewer, room, ends})
  end

  -- Lift the ban on one room, or all of the viewer's bans if `room` is nil.
  function moderation.lift(viewer, room)
    local key = base .. 'bans:' .. viewer
    if room then call('HDEL', key, room) else call('DEL', key) end
    post(BANS .. viewer .. '\n', LIFT_KEPT, room and 'GT' or 'CH')
    events.add(request.shard, {'ban.lifted', viewer, room or false})
  end

  -- A shard's actions after a stamp, oldest first; see PagedFollower in presence/follower.py.
  -- Each row is {KICK, viewer, room, reason if any} or {BANS, viewer, {room, end, ...}}.
  changes.readers[ACTIONS_CHANGED] = function(shard, after)
    local own, rows = base_of(shard + 0), {}
    local page = call('ZRANGE', own .. 'orders', '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0',
      digits(PAGE), 'WITHSCORES')
    for i = 1, #page, 2 do
      local kind, viewer, room = sub(page[i], 1, 1), split(page[i], 2)
      local detail = kind == KICK and room or call('HGETALL', own .. 'bans:' .. viewer)
      local reason = kind == KICK and call('GET', own .. 'reason:' .. digits(page[i + 1] + 0))
      rows[#rows + 1] = {kind, viewer, detail, reason or nil}
    end
    local more = #rows == PAGE
    return {rows = rows, more = more, through = digits(more and page[#page] + 0 or meta.stamp)}
  end

  -- A rebuild deletes all timers, so each action gets its own again.
  function rebuild.handlers.orders(key, _, shard, after)
    local page = call('ZRANGE', key, '(' .. after, '+inf', 'BYSCORE',
      'LIMIT', '0', digits(rebuild.PAGE), 'WITHSCORES')
    for i = 1, #page, 2 do
      local action = page[i]
      local kept = config.kick_kept
      if sub(action, 1, 1) == BANS then
        for _, ends in ipairs(call('HVALS', base_of(shard) .. 'bans:' .. sub(action, 2, -2))) do
          kept = math.max(kept, ends - now)
        end
      end
      timers.set(DROP_ACTION .. action, kept, 'GT')
    end
    return 1 + #page, #page == 2 * rebuild.PAGE and digits(page[#page] + 0)
  end

  timers.handlers[RETURNED] = function() end

  timers.handlers[DROP_ACTION] = function(action)
    local viewer = split(action, 2)
    local own = base_of(shard_of(viewer))
    call('ZREM', own .. 'orders', action)
    if sub(action, 1, 1) == BANS then call('DEL', own .. 'bans:' .. viewer) end
  end
end)

-- Kicks and bans. Each is an action in the viewer's shard, which nodes read as they renew.
--
-- orders         sorted set  action -> stamp. An action is KICK viewer \n room, or BANS viewer \n.
--                            Room '' is everywhere.
-- bans:<viewer>  hash        room -> when the ban ends
-- reason:<stamp> string      what the viewer is told of that kick, if the operator gave a reason
--
-- While a kick is kept, it also bars the visits that it ended from resuming. A new visit lifts that
-- for its room: it sets a timer that ends with that kick, and so before any later one.
--#include timers
--#include reconcile

local moderation = modules.define(function(moderation)
  local KICK, BANS = 'k', 'b'
  local LIFT_KEPT, PAGE = 3600000, 200

  local function post(action, kept, ...)
    call('ZADD', base .. 'orders', shard.stamp(), action)
    meta.last_action = meta.stamp
    timers.set(TIMER.DROP_ACTION .. action, kept, ...)
  end

  function moderation.kick(viewer, room, reason)
    post(KICK .. viewer .. '\n' .. room, config.kick_kept)
    if reason then
      call('SET', base .. 'reason:' .. digits(meta.last_action), reason, 'PX', digits(config.kick_kept))
    end
  end

  local function due(timer)
    return tonumber(timers.exists(timer)) or 0
  end

  local function kick_ends(viewer, room)
    local timer = TIMER.DROP_ACTION .. KICK .. viewer .. '\n'
    return math.max(due(timer), due(timer .. room))
  end

  function moderation.is_kicked(viewer, room)
    return kick_ends(viewer, room) > due(TIMER.RETURNED .. viewer .. '\n' .. room)
  end

  function moderation.note_return(viewer, room)
    local ends = kick_ends(viewer, room)
    if ends > 0 then timers.set(TIMER.RETURNED .. viewer .. '\n' .. room, ends - meta.clock) end
  end

  function moderation.ban(viewer, room, ends)
    local key = base .. 'bans:' .. viewer
    local bans = call('HGETALL', key)
    for i = 1, #bans, 2 do
      if tonumber(bans[i + 1]) <= now then call('HDEL', key, bans[i]) end
    end
    call('HSET', key, room, digits(ends))
    post(BANS .. viewer .. '\n', ends - now, 'GT')
    shard.emit('ban.set', viewer, room, ends)
  end

  -- Lift the ban on one room, or all of the viewer's bans if `room` is nil.
  function moderation.lift(viewer, room)
    local key = base .. 'bans:' .. viewer
    if room then call('HDEL', key, room) else call('DEL', key) end
    post(BANS .. viewer .. '\n', LIFT_KEPT, room and 'GT' or 'CH')
    shard.emit('ban.lifted', viewer, room)
  end

  -- Actions after a stamp, oldest first: {KICK, viewer, room, reason if any} or
  -- {BANS, viewer, {room, end, ...}}. Also the stamp to ask from next time, and whether there are more.
  function moderation.read(after)
    local found = {}
    local page = call('ZRANGE', base .. 'orders', '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0',
      digits(PAGE), 'WITHSCORES')
    for i = 1, #page, 2 do
      local kind, viewer, room = string.sub(page[i], 1, 1), split(string.sub(page[i], 2))
      local detail = kind == KICK and room or call('HGETALL', base .. 'bans:' .. viewer)
      local reason = kind == KICK and call('GET', base .. 'reason:' .. digits(page[i + 1] + 0))
      found[#found + 1] = {kind, viewer, detail, reason or nil}
    end
    local more = #found == PAGE
    return found, digits(more and tonumber(page[#page]) or meta.last_action), more
  end

  -- After the shard's timers were lost.
  function moderation.set_timers()
    for _, action in ipairs(call('ZRANGE', base .. 'orders', '0', '-1')) do
      local kept = config.kick_kept
      if string.sub(action, 1, 1) == BANS then
        for _, ends in ipairs(call('HVALS', base .. 'bans:' .. string.sub(action, 2, -2))) do
          kept = math.max(kept, ends - now)
        end
      end
      timers.set(TIMER.DROP_ACTION .. action, kept, 'GT')
    end
  end

  timers.handlers[TIMER.RETURNED] = function() end
  timers.handlers[TIMER.DROP_ACTION] = function(action)
    call('ZREM', base .. 'orders', action)
    if string.sub(action, 1, 1) == BANS then
      call('DEL', base .. 'bans:' .. string.sub(action, 2, -2))
    end
  end
end)

-- Kicks and bans. Each is an action in the viewer's shard, which nodes read as they renew.
--
-- orders         sorted set  action -> stamp. An action is KICK viewer \n room, or BANS viewer \n.
--                            Room '' is everywhere.
-- bans:<viewer>  hash        room -> when the ban ends
--#include timers
--#include reconcile

local moderation = {}
do
  local KICK, BANS = 'k', 'b'
  local KICK_KEPT, LIFT_KEPT, PAGE = 60000, 3600000, 200

  local function post(action, kept, ...)
    call('ZADD', base .. 'orders', shard.stamp(), action)
    meta.last_action = meta.stamp
    timers.set(TIMER.DROP_ACTION .. action, kept, ...)
  end

  function moderation.kick(viewer, room)
    post(KICK .. viewer .. '\n' .. room, KICK_KEPT)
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

  -- Actions after a stamp, oldest first: {KICK, viewer, room} or {BANS, viewer, {room, end, ...}}.
  -- Also the stamp to ask from next time, and whether there are more.
  function moderation.read(after)
    local found = {}
    if tonumber(after) >= meta.last_action then return found, digits(meta.last_action), false end
    local page = call('ZRANGE', base .. 'orders', '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0',
      digits(PAGE), 'WITHSCORES')
    for i = 1, #page, 2 do
      local kind, viewer, room = string.sub(page[i], 1, 1), split(string.sub(page[i], 2))
      local detail = kind == KICK and room or call('HGETALL', base .. 'bans:' .. viewer)
      found[#found + 1] = {kind, viewer, detail}
    end
    local more = #found == PAGE
    return found, digits(more and tonumber(page[#page]) or meta.last_action), more
  end

  timers.handlers[TIMER.DROP_ACTION] = function(action)
    call('ZREM', base .. 'orders', action)
    if string.sub(action, 1, 1) == BANS then
      call('DEL', base .. 'bans:' .. string.sub(action, 2, -2))
    end
  end
end

-- Kicks and bans, kept in the viewer's shard until every node has read them.
--
-- orders         sorted set  'k' viewer \n room, or 'b' viewer \n -> stamp. Room '' is everywhere.
-- bans:<viewer>  hash        room -> when the ban ends
--#include shard

local orders = {}
do
  local KICK_KEPT, LIFT_KEPT, PAGE = 60000, 3600000, 200

  local function post(order, kept, ...)
    call('ZADD', base .. 'orders', shard.stamp(), order)
    meta.orders = meta.stamp
    shard.schedule('o' .. order, kept, ...)
  end

  function orders.kick(viewer, room)
    post('k' .. viewer .. '\n' .. room, KICK_KEPT)
  end

  function orders.ban(viewer, room, ends)
    local key = base .. 'bans:' .. viewer
    local bans = call('HGETALL', key)
    for i = 1, #bans, 2 do
      if tonumber(bans[i + 1]) <= now then call('HDEL', key, bans[i]) end
    end
    call('HSET', key, room, digits(ends))
    post('b' .. viewer .. '\n', ends - now, 'GT')
    shard.emit('ban.set', viewer, room, ends)
  end

  -- Lift the ban on one room, or all of the viewer's bans if `room` is nil.
  function orders.lift(viewer, room)
    local key = base .. 'bans:' .. viewer
    if room then call('HDEL', key, room) else call('DEL', key) end
    post('b' .. viewer .. '\n', LIFT_KEPT, room and 'GT' or 'CH')
    shard.emit('ban.lifted', viewer, room)
  end

  -- Orders after a stamp, oldest first: {'k', viewer, room} or {'b', viewer, {room, end, ...}}.
  -- Also the stamp to ask from next time, and whether there are more.
  function orders.read(after)
    local found = {}
    if tonumber(after) >= meta.orders then return found, digits(meta.orders), false end
    local page = call('ZRANGE', base .. 'orders', '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0',
      digits(PAGE), 'WITHSCORES')
    for i = 1, #page, 2 do
      local kind, viewer, room = string.sub(page[i], 1, 1), split(string.sub(page[i], 2))
      found[#found + 1] = {kind, viewer, kind == 'k' and room or call('HGETALL', base .. 'bans:' .. viewer)}
    end
    local more = #found == PAGE
    return found, digits(more and tonumber(page[#page]) or meta.orders), more
  end

  function shard.chores.o(order)
    call('ZREM', base .. 'orders', order)
    if string.sub(order, 1, 1) == 'b' then call('DEL', base .. 'bans:' .. string.sub(order, 2, -2)) end
  end
end

-- Tell every node to close a viewer's sockets, and perhaps to keep them out.
--
-- request  viewer, room ('' is everywhere); reason, if any
--          ban: milliseconds, if any; rooms_banned, max_actions: caps for the viewer and the shard
-- result   rooms: where the viewer is, with repeats; ends: of the ban
--          or full: 'viewer' or 'shard', and nothing was done
--#include moderation

local viewer, room = request.viewer, request.room

local function full()
  local bans, others = call('HGETALL', base .. 'bans:' .. viewer), 0
  for i = 1, #bans, 2 do
    if bans[i] ~= room and tonumber(bans[i + 1]) > now then others = others + 1 end
  end
  if room ~= '' and others >= request.rooms_banned then return 'viewer' end
  if #bans == 0 and call('ZCARD', base .. 'orders') >= request.max_actions then return 'shard' end
end

local result = {full = request.ban and full(), rooms = {}}
if not result.full then
  -- The ban goes first, so that a node which closes a socket can already say why.
  if request.ban then
    result.ends = now + request.ban
    moderation.ban(viewer, room, result.ends)
  end
  moderation.kick(viewer, room, request.reason)
  for _, hold in ipairs(call('ZRANGE', base .. 'viewer:' .. viewer, '0', '-1')) do
    local _, held_room = split(hold)
    if room == '' or held_room == room then result.rooms[#result.rooms + 1] = held_room end
  end
end
shard.commit()
return cjson.encode(result)

-- Tell every node to close a viewer's sockets, and perhaps to keep them out.
--
-- request  viewer, room ('' is everywhere); reason, if any
--          ban: milliseconds, if any; rooms_banned, max_actions: caps for the viewer and the shard
-- result   record: the viewer's on the site, which says where they are; ends: of the ban
--          or full: 'viewer' or 'shard', and nothing was done
--#include features/moderation/moderation

local viewer, room = request.viewer, request.room

local function full()
  local bans, others = call('HGETALL', base .. 'bans:' .. viewer), 0
  for i = 1, #bans, 2 do
    if bans[i] ~= room and tonumber(bans[i + 1]) > now then others = others + 1 end
  end
  if room ~= '' and others >= request.rooms_banned then return 'viewer' end
  if #bans == 0 and call('ZCARD', base .. 'orders') >= request.max_actions then return 'shard' end
end

local record = call('HGET', home .. 'holds:', viewer) or ''
local result = {full = request.ban and full(), record = record}
if not result.full then
  -- The ban goes first, so that a node which closes a socket can already say why.
  if request.ban then
    result.ends = now + request.ban
    moderation.ban(viewer, room, result.ends)
  end
  moderation.kick(viewer, room, request.reason)
end
group.commit()
return cjson.encode(result)

-- Put back a ban that Redis lost, unless it has ended or a newer one has taken its place.
--
-- request  viewer, room ('' is everywhere), ends
--#include features/moderation/moderation

local viewer, room = request.viewer, request.room
if request.ends > now and call('HEXISTS', base .. 'bans:' .. viewer, room) == 0 then
  moderation.ban(viewer, room, request.ends)
end
group.commit()
return 'true'

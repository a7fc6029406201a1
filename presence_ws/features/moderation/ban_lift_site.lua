-- Lift a viewer's ban from everywhere, and keep those from single rooms.
--
-- request  viewer
--#include features/moderation/moderation

-- The event for a lift with no room means all bans, so the others are lifted too and set again.
local viewer = request.viewer
local bans = call('HGETALL', base .. 'bans:' .. viewer)
moderation.lift(viewer)
for i = 1, #bans, 2 do
  local room, ends = bans[i], tonumber(bans[i + 1])
  if room ~= '' and ends > now then moderation.ban(viewer, room, ends) end
end
group.commit()
return 'true'

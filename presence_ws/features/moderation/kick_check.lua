-- A viewer who was lately kicked wants to enter a room.
--
-- request  viewer, room; resume: they continue a visit, rather than begin one
-- result   whether they may enter
--#include features/moderation/moderation

if not request.resume then moderation.note_return(request.viewer, request.room) end
local may_enter = not moderation.is_kicked(request.viewer, request.room)
group.commit()
return cjson.encode(may_enter)

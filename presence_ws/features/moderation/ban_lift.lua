-- request  viewer, room (without it, all of the viewer's bans)
--#include features/moderation/moderation

-- Even with no ban on record: a node may remember one that Redis has lost.
moderation.lift(request.viewer, request.room)
group.commit()
return 'true'

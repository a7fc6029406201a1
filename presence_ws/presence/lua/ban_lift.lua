-- request  viewer, room (without it, all of the viewer's bans)
--#include moderation

-- Even with no ban on record: a node may remember one that Redis has lost.
moderation.lift(request.viewer, request.room)
shard.commit()
return 'true'

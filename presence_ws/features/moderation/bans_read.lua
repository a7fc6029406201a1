-- request  viewer
-- result   room ('' is everywhere), when the ban ends or ended, room, ...
--#include query

return answer(call('HGETALL', base .. 'bans:' .. request.viewer))

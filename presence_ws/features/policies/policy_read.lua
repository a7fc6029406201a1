-- request  room
-- result   {its record as JSON}; see policies.lua
--#include query

return answer({call('HGET', base .. 'policies', request.room) or '{}'})

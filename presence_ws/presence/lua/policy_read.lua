-- request  room
-- result   {its record as JSON}; see lib/policies.lua
--#include query

return answer({call('HGET', base .. 'policies', request.room) or '{}'})

-- request  room, viewers
-- result   the stored record of each, or false
--#include query

return answer(call('HMGET', base .. 'holds:' .. request.room, unpack(request.viewers)))

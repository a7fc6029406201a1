-- request  room, and what paging.read takes
--#include features/members/list
--#include query

return answer(read_members(base, request.room, request))

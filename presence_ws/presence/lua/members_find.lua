-- request  room, viewers
-- result   see member_list.find
--#include member_list
--#include query

return answer(member_list.find(request.room, request.viewers))

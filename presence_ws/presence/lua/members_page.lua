-- request  room, before (a stamp, as text), limit
-- result   see member_list.read
--#include member_list
--#include query

local summary, _, is_in_step = member_list.summary(request.room)
local is_whole = is_in_step and not summary.scanning
return answer(member_list.read(request.room, '(' .. request.before, request.limit, is_whole))

-- request  set (its name), members
-- result   the score of each, or false
--#include query

return answer(call('ZMSCORE', base .. request.set, unpack(request.members)))

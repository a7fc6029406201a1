-- request  set (its name), and what paging.read takes
--#include paging
--#include query

return answer(paging.read(base .. request.set, request))

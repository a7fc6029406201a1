-- Part of a set of viewers that is scored by stamps.
--
-- request  set (its name), from, to (both included, as text), newest, limit
-- result   viewer, stamp, viewer, ...
--#include query

local command = {'ZRANGE', base .. request.set, request.from, request.to, 'BYSCORE',
  'LIMIT', '0', digits(request.limit), 'WITHSCORES'}
if request.newest then command[#command + 1] = 'REV' end
return answer(call(unpack(command)))

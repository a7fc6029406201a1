-- request  viewers, holds (how many of each viewer's to look at)
-- result   for each: {2 if online, 1 if away or 0, rooms with repeats, stamp of last leaving or false}
--#include query

local found = {}
for i, viewer in ipairs(request.viewers) do
  local held = call('ZRANGE', base .. 'viewer:' .. viewer, '0', digits(request.holds - 1), 'REV',
    'WITHSCORES')
  local rooms = {}
  for j = 1, #held, 2 do rooms[#rooms + 1] = select(2, split(held[j])) end
  local left = #held == 0
    and (call('ZSCORE', base .. 'seen', viewer) or call('ZSCORE', base .. 'users', viewer))
  found[i] = {tonumber(held[2]) or 0, rooms, left}
end
return answer(found)

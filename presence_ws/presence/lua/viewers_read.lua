-- request  viewers, of one shard
-- result   for each: {their record on the site or '', stamp of last leaving or false}
--#include query

local found = {}
for i, viewer in ipairs(request.viewers) do
  local left = call('ZSCORE', home .. 'seen', viewer) or call('ZSCORE', base .. 'users', viewer)
  found[i] = {call('HGET', home .. 'holds:', viewer) or '', left}
end
return answer(found)

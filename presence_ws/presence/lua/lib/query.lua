-- For scripts that change nothing. answer() adds to a result what the node needs to tell whether
-- it is stale: the group may lack data, or has an epoch that the node has not refilled yet.
--#include base

local function answer(result)
  local meta = call('HMGET', KEYS[1], 'epoch', 'recovering_until', 'evicted_at')
  local stale = not meta[1] or to_number(meta[2]) > 0 or to_number(meta[3]) > 0
  return cjson.encode({result = result, epoch = meta[1], stale = stale, now = now})
end

-- The sockets that all nodes have in a place.
local function sockets_in(room)
  local sockets = 0
  for _, lease in ipairs(call('ZRANGE', home .. 'leases', '0', '-1')) do
    sockets = sockets + to_number(call('HGET', home .. 'lease:' .. lease, room))
  end
  return sockets
end

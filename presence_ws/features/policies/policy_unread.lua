-- request  version: a place in the log of changes
-- result   how many nodes with a lease have not read that far
--#include base

local unread = 0
for _, text in ipairs(call('HVALS', home .. 'sequences')) do
  local lease = cjson.decode(text)
  local is_live = lease.sequence and not lease.closed
  if is_live and lease.version < request.version then unread = unread + 1 end
end
return cjson.encode(unread)

-- request  stamp: a place in the log of policies, as text
-- result   how many nodes with a lease have not read that far
--#include base

local unread = 0
for _, lease in ipairs(call('HKEYS', base .. 'sequences')) do
  if to_number(call('ZSCORE', base .. 'policy_readers', lease)) < to_number(request.stamp) then
    unread = unread + 1
  end
end
return cjson.encode(unread)

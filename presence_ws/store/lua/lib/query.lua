-- For scripts that change nothing. answer() adds to a result what the node needs to tell whether
-- it is stale: the shard is recovering, or has an epoch that the node has not refilled yet.
--#include base

local function answer(result)
  local meta = call('HMGET', KEYS[1], 'epoch', 'settle')
  return cjson.encode({result = result, epoch = meta[1], recovering = meta[2] ~= '0', now = now})
end

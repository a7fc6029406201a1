-- For scripts that change nothing. answer() adds to a result what the node needs to tell whether
-- it is stale: the shard may lack data, or has an epoch that the node has not refilled yet.
--#include base

local function answer(result)
  local meta = call('HMGET', KEYS[1], 'epoch', 'settle', 'evicted_at')
  -- 'settle' is the stored name of meta.recovering_until.
  local stale = meta[2] ~= '0' or (meta[3] or '0') ~= '0'
  return cjson.encode({result = result, epoch = meta[1], stale = stale, now = now})
end

-- For scripts that change nothing. answer() sends a result with the means to judge it: a node that
-- knows another epoch than this one has not yet given the shard its viewers.
--#include base

local function answer(result)
  local meta = call('HMGET', KEYS[1], 'epoch', 'settle')
  return cjson.encode({result = result, epoch = meta[1], settling = meta[2] ~= '0', now = now})
end

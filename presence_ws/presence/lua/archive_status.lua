-- Whether a shard has anything for the archiver. Changes nothing.
--
-- request  consumer
-- result   see ShardStatus in store/archive.py
--#include base

-- 'roll' and 'wall' are the stored names of reconcile and last_call_at (see lib/shard.lua).
local meta = call('HMGET', KEYS[1], 'epoch', 'events', 'archived', 'roll', 'wall', 'format',
  'evicted_at')
if (tonumber(meta[6]) or 0) > FORMAT then return cjson.encode({newer_format = tonumber(meta[6])}) end

-- While keys are being evicted, counts are not archived and figures may vanish.
local unsettled = (tonumber(meta[4]) or 0) > 0 or (tonumber(meta[7]) or 0) > 0

return cjson.encode({
  meta[1] or '', tonumber(meta[2]) or 0, tonumber(meta[3]) or 0, unsettled,
  tonumber(meta[5]) or 0, tonumber(call('HGET', base .. 'cursors', request.consumer)) or 0,
  call('ZCARD', base .. 'unarchived'), now,
})

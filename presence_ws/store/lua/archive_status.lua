-- Whether a shard has anything for the archiver, and its share of the site's count. Changes nothing.
--
-- request  consumer
-- result   see ShardStatus in store/archive.py
--#include base

local FORMAT = 1  -- as in lib/shard.lua, which cannot be included without writing
local meta = call('HMGET', KEYS[1], 'epoch', 'events', 'archived', 'roll', 'wall', 'hushed', 'format')
if (tonumber(meta[7]) or 0) > FORMAT then return cjson.encode({newer_format = tonumber(meta[7])}) end

-- A shard that was flushed, or is back from a snapshot, is not marked until some node calls it.
local last_call_at = tonumber(meta[5]) or 0
local reliable = meta[6] == '0' and now - last_call_at <= config.lease
  and call('EXISTS', base .. 'leases') == 1
return cjson.encode({
  meta[1] or '', tonumber(meta[2]) or 0, tonumber(meta[3]) or 0, (tonumber(meta[4]) or 0) > 0,
  last_call_at, tonumber(call('HGET', base .. 'cursors', request.consumer)) or 0,
  call('ZCARD', base .. 'unarchived'), now,
  reliable and call('ZCARD', base .. 'online') or cjson.null,
})

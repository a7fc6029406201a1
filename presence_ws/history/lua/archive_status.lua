-- Whether a group's shards have anything for the archiver. Changes nothing.
--
-- request  consumer
-- result   for each shard, what ShardStatus in history/archive_store.py has
--#include base

local group = call('HMGET', KEYS[1], 'epoch', 'reconcile', 'evicted_at', 'last_call_at')
-- While keys are being evicted, counts are not archived and figures may vanish.
local unsettled = to_number(group[2]) > 0 or to_number(group[3]) > 0

local statuses = {}
for shard = FIRST_SHARD, LAST_SHARD do
  local own = base_of(shard)
  local meta = call('HMGET', own .. 'meta', 'format', 'events', 'archived')
  if to_number(meta[1]) > FORMAT then return cjson.encode({newer_format = meta[1] + 0}) end
  statuses[#statuses + 1] = {
    group[1] or '', to_number(meta[2]), to_number(meta[3]), unsettled, to_number(group[4]),
    to_number(call('HGET', own .. 'cursors', request.consumer)),
    call('ZCARD', own .. 'unarchived'), now,
  }
end
return cjson.encode(statuses)

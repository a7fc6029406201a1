-- Set a room's policy, or offer records that Redis may have lost.
--
-- request  room, record (with no fields, it deletes), limit (of policies in the shard)
--          or restore: {room, record} for each, with its changed_at
-- result   the version of the log of changes that has it
--          or false if the shard has too many, and nothing was done
--#include features/policies/policies

for _, row in ipairs(request.restore or {}) do policies.write(row[1], row[2]) end
local room, record = request.room, request.record
local is_refused = room and policies.is_one_too_many(room, record, request.limit)
if room and not is_refused then
  -- The stored one may come from a server whose clock was ahead.
  meta.stamp = math.max(meta.stamp, to_number(policies.of(room).changed_at))
  record.changed_at = group.stamp()
  policies.write(room, record)
end
group.commit()
return cjson.encode(not is_refused and meta.version)

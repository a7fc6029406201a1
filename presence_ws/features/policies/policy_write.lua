-- Change a room's policy, or offer records that Redis may have lost.
--
-- request  room; record: the fields to set; cleared: names of those to drop (with none left, the
--          policy is deleted); known: the policy to change, if Redis has lost its own;
--          limit: of policies in the shard
--          or restore: {room, record} for each, with its changed_at
-- result   version: of the log of changes that has it; record
--          or refused: 'too_many' or 'no_capacity', and nothing was done
--#include features/policies/policies

for _, row in ipairs(request.restore or {}) do policies.write(row[1], row[2]) end
local room, record = request.room, request.record
if room then
  local earlier = policies.of(room).changed_at and policies.of(room) or request.known
  for name, value in pairs(earlier) do record[name] = record[name] or value end
  for _, name in ipairs(request.cleared) do record[name] = nil end
end
local refused = room and (record.queue and not record.capacity and 'no_capacity'
  or policies.is_one_too_many(room, record, request.limit) and 'too_many')
if room and not refused then
  -- The stored one may come from a server whose clock was ahead.
  meta.stamp = math.max(meta.stamp, to_number(policies.of(room).changed_at))
  record.changed_at = group.stamp()
  policies.write(room, record)
end
group.commit()
return cjson.encode({refused = refused, version = meta.version, record = record})

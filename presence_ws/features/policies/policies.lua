-- Rooms' policies. Every node keeps a copy, which it updates from `policy_log`.
--
-- policies          hash        room -> JSON: changed_at, and any of the fields of core/policies.py
-- policy_log        sorted set  room -> stamp of its last write here
-- policies_deleted  sorted set  room -> changed_at, for the latest that have no other field
--
-- changed_at is a stamp, as text. After a loss, nodes and SQL all offer what they have, and the
-- later change wins. That is why a deleted policy leaves a record.
--#include changes
--#include events

local policies = {}
on_demand(function()
  local DELETED_KEPT = 1000  -- also in follower.py
  local PAGE = 200
  -- The name of the first is a shard. The second is a notice, see policies.remove.
  local POLICIES_CHANGED, REMOVED = 'p', 'x'
  local records = {}

  local function is_deleted(record)
    return not (record.capacity or record.devices or record.hide_count)
  end

  local function key_of(room, name)
    return base_of(shard_of(room)) .. name
  end

  -- With no changed_at if Redis has never heard of one.
  function policies.of(room)
    records[room] = records[room]
      or cjson.decode(call('HGET', key_of(room, 'policies'), room) or '{}')
    return records[room]
  end

  -- Whether the record would add one to `limit` policies in the room's shard.
  function policies.is_one_too_many(room, record, limit)
    if is_deleted(record) or not is_deleted(policies.of(room)) then return false end
    local deleted = call('ZCARD', key_of(room, 'policies_deleted'))
    return call('HLEN', key_of(room, 'policies')) - deleted >= limit
  end

  local function note_deletion(room, changed_at)
    local key = key_of(room, 'policies_deleted')
    call('ZADD', key, changed_at, room)
    if call('ZCARD', key) > DELETED_KEPT then
      local oldest = call('ZPOPMIN', key)[1]
      call('HDEL', key_of(room, 'policies'), oldest)
      call('ZREM', key_of(room, 'policy_log'), oldest)
    end
  end

  -- The stored record stays, unless this one is later.
  function policies.write(room, record)
    local is_later = to_number(record.changed_at) > to_number(policies.of(room).changed_at)
    -- Redis may have evicted its place in the list, and kept the record.
    local option = is_later and 'CH' or 'NX'
    if call('ZADD', key_of(room, 'policy_log'), option, group.stamp(), room) == 1 then
      changes.note(POLICIES_CHANGED, shard_of(room))
    end
    if not is_later then return end
    records[room] = record
    call('HSET', key_of(room, 'policies'), room, cjson.encode(record))
    if is_deleted(record) then
      note_deletion(room, record.changed_at)
    else
      call('ZREM', key_of(room, 'policies_deleted'), room)
    end
    events.for_archiver('policy', nil, room, record)
  end

  -- A shard's {room, record} that were written after a stamp; see PagedFollower in
  -- presence/follower.py.
  changes.readers[POLICIES_CHANGED] = function(shard, after)
    local page = call('ZRANGE', base_of(shard + 0) .. 'policy_log', '(' .. after, '+inf', 'BYSCORE',
      'LIMIT', '0', digits(PAGE), 'WITHSCORES')
    local rows = {}
    for i = 1, #page, 2 do
      known_shards[page[i]] = shard + 0
      rows[#rows + 1] = {page[i], policies.of(page[i])}
    end
    local more = #rows == PAGE
    return {rows = rows, more = more, through = digits(more and page[#page] + 0 or meta.stamp)}
  end

  local function notice(room, viewer, device)
    return room .. '\n' .. viewer .. '\n' .. (device or '')
  end

  -- Have nodes close that device's sockets. With no device, the viewer has no seat.
  function policies.remove(room, viewer, device)
    changes.note(REMOVED, notice(room, viewer, device))
  end

  -- They are let in again, and a node that reads late must not close the new socket.
  function policies.withdraw_removal(room, viewer, device)
    changes.withdraw(REMOVED, notice(room, viewer, device))
  end
end)

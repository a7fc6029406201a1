-- Rooms' policies. Every node keeps a copy, which it updates from the log.
--
-- policies          hash        room -> JSON: changed_at, and any of capacity, devices, hide_count
-- policy_log        sorted set  room -> stamp of its last write here
-- policies_deleted  sorted set  room -> changed_at, for the latest that have no other field
-- policy_readers    sorted set  lease -> how far its node has read the log; only just after a change
--
-- changed_at is a stamp, as text. After a loss, nodes and SQL all offer what they have, and the
-- later change wins. That is why a deleted policy leaves a record.
--#include shard

local policies = modules.define(function(policies)
  local DELETED_KEPT = 1000  -- also in core/policies.py
  local PAGE, READERS_KEPT = 200, 60000
  local records = {}

  local function is_deleted(record)
    return not (record.capacity or record.devices or record.hide_count)
  end

  -- With no changed_at if Redis has never heard of one.
  function policies.of(room)
    records[room] = records[room] or cjson.decode(call('HGET', base .. 'policies', room) or '{}')
    return records[room]
  end

  -- Whether the record would add one to `limit` policies.
  function policies.is_one_too_many(room, record, limit)
    if is_deleted(record) or not is_deleted(policies.of(room)) then return false end
    return call('HLEN', base .. 'policies') - call('ZCARD', base .. 'policies_deleted') >= limit
  end

  local function note_deletion(room, changed_at)
    local key = base .. 'policies_deleted'
    call('ZADD', key, changed_at, room)
    if call('ZCARD', key) > DELETED_KEPT then
      local oldest = call('ZPOPMIN', key)[1]
      call('HDEL', base .. 'policies', oldest)
      call('ZREM', base .. 'policy_log', oldest)
    end
  end

  -- Redis may have evicted the log, or its last stamp, and kept the record.
  local function ensure_logged(room)
    local key = base .. 'policy_log'
    call('ZADD', key, 'NX', shard.stamp(), room)
    meta.last_policy = math.max(meta.last_policy, to_number(call('ZSCORE', key, room)))
  end

  -- The stored record stays, unless this one is later.
  function policies.write(room, record)
    if to_number(record.changed_at) <= to_number(policies.of(room).changed_at) then
      return ensure_logged(room)
    end
    records[room] = record
    call('HSET', base .. 'policies', room, cjson.encode(record))
    call('ZADD', base .. 'policy_log', shard.stamp(), room)
    meta.last_policy = meta.stamp
    if is_deleted(record) then
      note_deletion(room, record.changed_at)
    else
      call('ZREM', base .. 'policies_deleted', room)
    end
    shard.emit_for_archiver('policy', nil, room, record)
  end

  -- rows: {room, record} for those written after a stamp; through: the stamp to ask from next time.
  function policies.read(after)
    local page = call('ZRANGE', base .. 'policy_log', '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0',
      digits(PAGE), 'WITHSCORES')
    local rows = {}
    for i = 1, #page, 2 do rows[#rows + 1] = {page[i], policies.of(page[i])} end
    local more = #rows == PAGE
    return {rows = rows, more = more, through = digits(more and page[#page] + 0 or meta.last_policy)}
  end

  function policies.note_reader(lease, through)
    call('ZADD', base .. 'policy_readers', through, lease)
    call('ZREMRANGEBYSCORE', base .. 'policy_readers', '-inf', digits((now - READERS_KEPT) * 1000))
    call('PEXPIRE', base .. 'policy_readers', digits(READERS_KEPT))
  end
end)

-- Anybody can make up a room, so a shard keeps the figures of only so many empty rooms that only
-- guests have used: config.guest_rooms. Beyond that it forgets the longest unused.
--
-- guest_rooms  sorted set  such a room -> when it was last used
--#include records
--#include timers

local guest_rooms = modules.define(function(guest_rooms)
  -- How many rooms a call may forget, beyond one for each room that it has worked on.
  local TRIM = 20
  local key = base .. 'guest_rooms'
  local busy = {}  -- rooms that had viewers both before this call and after it
  local counts = {}  -- of the rooms that somebody entered or left

  function guest_rooms.recounted(room, before, after)
    counts[room] = after
    if before > 0 and after > 0 then busy[room] = true else records.open(room).used = true end
  end

  local function belongs(record)
    return record.fields.born and not record.fields.kept
      and (counts[record.room] or call('EXISTS', base .. 'room:' .. record.room)) == 0
  end

  local function forget(record)
    local room = record.room
    records.erase(record)
    call('ZREM', base .. 'audiences', room)
    timers.cancel(TIMER.RECENT_AGES .. room)
    timers.cancel(TIMER.TRIM_DEPARTED .. room)
    shard.touch(room)
  end

  local function trim(limit)
    local expired = call('ZCOUNT', key, '-inf', digits(now - records.KEPT))
    local excess = math.min(limit, math.max(expired, call('ZCARD', key) - config.guest_rooms))
    if excess <= 0 then return end
    for _, room in ipairs(call('ZRANGE', key, '0', digits(excess - 1))) do
      if not (config.archive and call('ZSCORE', base .. 'unarchived', room)) then
        call('ZREM', key, room)
        -- Nodes of an earlier release let viewers in without updating the list.
        local record = records.open(room)
        if belongs(record) then forget(record) end
      end
    end
  end

  -- Runs at the end of a call, after the records are saved.
  function guest_rooms.update()
    local at, used, unused, unlisted = digits(now), {}, {}, {}
    for _, record in ipairs(records.all) do
      if busy[record.room] then
        -- It left the list when its first viewer came.
      elseif belongs(record) then
        append_pair((record.used or next(record.changed)) and used or unused, at, record.room)
      else
        unlisted[#unlisted + 1] = record.room
      end
    end
    call_on_all('ZREM', key, unlisted)
    call_on_all('ZADD', key, used)
    if #unused > 0 then call('ZADD', key, 'NX', unpack(unused)) end
    local listed = (#used + #unused) / 2
    if listed > 0 then
      call('PEXPIRE', key, digits(records.KEPT))
      trim(TRIM + listed)
    end
  end
end)

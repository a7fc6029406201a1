-- Anybody can make up a room, so a shard keeps the figures of only so many empty rooms that only
-- guests have used: config.guest_rooms. Beyond that it forgets the least watched.
--
-- guest_rooms  sorted set  such a room -> its rank
--#include records
--#include timers

local guest_rooms = modules.define(function(guest_rooms)
  -- How many rooms a call may forget, beyond one for each room that it has worked on.
  local TRIM = 20
  -- Milliseconds of watch time that earn half of the greatest head start.
  local WELL_WATCHED = 60000
  local key = base .. 'guest_rooms'
  local busy = {}  -- rooms that had viewers both before this call and after it
  local counts = {}  -- of the rooms that somebody entered or left

  function guest_rooms.recounted(room, before, after)
    counts[room] = after
    if before > 0 and after > 0 then
      busy[room] = true
      return
    end
    local record = records.open(room)
    local fields = record.fields
    record.used = true
    if fields.kept then return end
    if after > 0 then
      records.set(record, 'opened', now)
    elseif before > 0 and fields.opened then
      local lasted = math.max(0, now - fields.opened)
      records.set(record, 'occupied', records.number(record, 'occupied') + lasted)
    end
  end

  -- Its last use, plus a head start that grows with its watch time. That stays below a record's
  -- life, so a room whose record has expired ranks below all the others.
  local function rank(record)
    local watched = records.number(record, 'occupied') * math.max(1, records.number(record, 'peak'))
    return digits(now + records.KEPT * watched / (watched + WELL_WATCHED))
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
    local used, unused, unlisted = {}, {}, {}
    for _, record in ipairs(records.all) do
      if busy[record.room] then
        -- It left the list when its first viewer came.
      elseif belongs(record) then
        local list = (record.used or next(record.changed)) and used or unused
        append_pair(list, rank(record), record.room)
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

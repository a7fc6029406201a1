-- Anybody can make up a room, so a shard keeps the figures of only so many empty rooms that only
-- guests have used: config.guest_rooms. Beyond that it forgets the least watched.
--
-- guest_rooms  sorted set  such a room -> its rank
--#include records
--#include timers

-- Of a room: one of its departed is no longer recent, or no longer kept. See rooms.lua.
local DEPARTED_TIMER = 'a'

local guest_rooms = {}
do
  -- How many rooms a call may forget in a shard, beyond one for each that it has worked on.
  local TRIM = 20
  -- Milliseconds of watch time that earn half of the greatest head start.
  local WELL_WATCHED = 60000
  local busy = {}  -- rooms that had viewers both before this call and after it
  local counts = {}  -- of the rooms that somebody entered or left
  local to_trim = {}  -- a shard's base -> how many of its rooms this call has worked on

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
      and (counts[record.room] or call('EXISTS', record.base .. 'room:' .. record.room)) == 0
  end

  local function forget(record)
    local room = record.room
    records.erase(record)
    call('ZREM', record.base .. 'audiences', room)
    timers.replace(NONE, {DEPARTED_TIMER .. room})
    changes.note(ROOM_CHANGED, room)
  end

  local function trim(own, limit)
    local key = own .. 'guest_rooms'
    call('PEXPIRE', key, digits(records.KEPT))
    local expired = call('ZCOUNT', key, '-inf', digits(now - records.KEPT))
    local excess = math.min(limit, math.max(expired, call('ZCARD', key) - config.guest_rooms))
    if excess <= 0 then return end
    for _, room in ipairs(call('ZRANGE', key, '0', digits(excess - 1))) do
      if not (config.archive and call('ZSCORE', own .. 'unarchived', room)) then
        call('ZREM', key, room)
        -- An earlier release may have let viewers in without updating the list.
        local record = records.open(room)
        if belongs(record) then forget(record) end
      end
    end
  end

  -- Returns whether the room is listed.
  local function update(record)
    local key = record.base .. 'guest_rooms'
    if not belongs(record) then
      call('ZREM', key, record.room)
      return false
    end
    call('ZADD', key, rank(record), record.room)
    return true
  end

  -- SQL has all of so many rooms in the shard with that base, so they are fit to be forgotten.
  function guest_rooms.archived(own, count)
    if count > 0 then to_trim[own] = (to_trim[own] or 0) + count end
  end

  -- Runs at the end of a call, after the records are saved.
  function guest_rooms.update()
    for _, record in ipairs(records.all) do
      -- A busy room left the list when its first viewer came.
      local has_changed = not busy[record.room] and (record.used or next(record.changed))
      if has_changed and update(record) or not request.lease then
        to_trim[record.base] = (to_trim[record.base] or 0) + 1
      end
    end
    for own, count in pairs(to_trim) do trim(own, TRIM + count) end
  end
end

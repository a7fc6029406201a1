-- Tells the archiver who is in the rooms now, where joins and leaves alone are not enough.
--
-- A scan goes through one room's viewers, a page at a time. It counts them in the room's show and
-- day, and lists them in events. A new show needs one. A reconciliation scans every room of the
-- shard: at midnight, and whenever SQL may have missed events. The archiver then closes the open
-- visits of whoever was not listed.
--
-- After Redis loses data, counts may lack viewers or include some who have gone. Until the next
-- reconciliation begins, `counts_unreliable` is 1: counts set no peak and are not archived.
--
-- walks  hash  room -> stamp of the last viewer scanned; '' -> the ZSCAN cursor in `rooms`
--#include records
--#include silence
--#include timers

-- The values of meta.reconcile.
local IDLE, SCHEDULED, RUNNING = 0, 1, 2

local reconcile = modules.define(function(reconcile)
  local PAGE, ROOMS_PAGE = 200, 50
  local cursors = base .. 'walks'
  local scanning, scanned_now, first_pages = nil, false, {}

  -- While this is true, somebody who leaves may not have been counted yet.
  function reconcile.is_scanning()
    if scanning == nil then scanning = call('EXISTS', cursors) == 1 end
    return scanning
  end

  function reconcile.scan(room)
    call('HSET', cursors, room, '0')
    timers.set(TIMER.SCAN_ROOM .. room, 0)
    scanning = true
  end

  -- Record a room's new count in its total, its peaks and its curve.
  function reconcile.note_count(room, count, rose)
    local unreliable = meta.counts_unreliable == 1 or meta.recovering_until > meta.clock
    if rose then
      local record = records.open_in_show(room)
      local changed = records.raise(record, 'total', count)
      if not unreliable then
        records.raise(record, 'peak', count)
        records.raise(record, records.part(record) .. 'peak', count)
      elseif changed then
        records.part(record)
      end
    end
    if not unreliable then shard.emit_for_archiver('count', nil, room, count) end
  end

  timers.handlers[TIMER.SCAN_ROOM] = function(room)
    local key, after = base .. 'room:' .. room, call('HGET', cursors, room) or '0'
    local page = call('ZRANGE', key, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0', digits(PAGE),
      'WITHSCORES')
    if #page > 0 then
      local record, present = records.open_in_show(room), {}
      for i = 1, #page, 2 do
        present[#present + 1] = page[i]
        records.collect(record, 'viewers', page[i])
      end
      shard.emit_for_archiver('present', nil, room, present)
      if after == '0' then first_pages[#first_pages + 1] = room end
    end
    if #page == 2 * PAGE then
      call('HSET', cursors, room, digits(tonumber(page[#page])))
      timers.set(TIMER.SCAN_ROOM .. room, 0)
    else
      call('HDEL', cursors, room)
    end
    scanned_now = true
    return 4 + #page / 4
  end

  function reconcile.begin()
    meta.reconcile, meta.counts_unreliable, scanning = RUNNING, 0, true
    shard.emit_for_archiver('roll_began')
    call('HSET', cursors, '', '0')
    timers.set(TIMER.SCAN_ROOM_LIST, 0)
  end
  timers.handlers[TIMER.BEGIN_RECONCILE] = reconcile.begin

  timers.handlers[TIMER.SCAN_ROOM_LIST] = function()
    if meta.reconcile ~= RUNNING then return end
    local cursor = call('HGET', cursors, '') or '0'
    local page = call('ZSCAN', base .. 'rooms', cursor, 'COUNT', digits(ROOMS_PAGE))
    for i = 1, #page[2], 2 do reconcile.scan(page[2][i]) end
    if page[1] == '0' then
      call('HDEL', cursors, '')
    else
      call('HSET', cursors, '', page[1])
      -- Due just after this page's scans, so that only one page of rooms waits at a time.
      timers.set(TIMER.SCAN_ROOM_LIST, 1)
    end
    scanned_now = true
    return 1 + #page[2] / 2
  end

  -- Schedule a reconciliation. It waits for nodes to refill the shard, and for the viewers of
  -- their former leases to be swept, plus `delay`.
  function reconcile.request(delay)
    meta.reconcile = SCHEDULED
    timers.set(TIMER.BEGIN_RECONCILE, (delay or 0) + 3 * config.renewal + config.grace, 'GT')
  end

  -- Runs at the end of a call, before the records are saved.
  function reconcile.finish()
    for _, room in ipairs(first_pages) do
      reconcile.note_count(room, call('ZCARD', base .. 'room:' .. room), true)
    end
    if scanned_now and meta.reconcile == RUNNING and call('EXISTS', cursors) == 0 then
      meta.reconcile = IDLE
      shard.emit_for_archiver('roll_ended')
    end
    local extended = meta.recovering_until ~= stored.recovering_until
    if meta.recovering_until > meta.clock and (meta.counts_unreliable == 0 or extended) then
      meta.counts_unreliable = 1
      reconcile.request()
    end
  end
end)

-- Nobody has called for a long time. Unless nodes say that they were running (silence.lua), those
-- still listed did not watch all that time.
local last_call_at = stored.last_call_at
if last_call_at and now - last_call_at > config.max_silence
  and call('EXISTS', base .. 'rooms') == 1 then
  shard.emit_for_archiver('gap', nil, nil, last_call_at)
  call('UNLINK', base .. 'walks')
  meta.counts_unreliable = 1
  reconcile.request(config.lease)
end

-- offsets: the time zone's offset from UTC, when that changes, and the offset afterwards
local function day_of(at)
  local offsets = config.offsets
  return math.floor((at + (at < offsets[2] and offsets[1] or offsets[3])) / DAY)
end

local today = day_of(now)
-- A clock that steps back over midnight does not bring yesterday back.
if today > meta.day or today < meta.day - 1 then
  meta.day = today
  if meta.reconcile ~= SCHEDULED and call('EXISTS', base .. 'rooms') == 1 then reconcile.begin() end
end

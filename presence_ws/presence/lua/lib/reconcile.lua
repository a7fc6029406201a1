-- Tells the archiver who is in the rooms now, where joins and leaves alone are not enough.
--
-- A scan goes through one place's viewers, a page at a time. It counts them in the room's show and
-- day, and lists them in events. A new show needs one. A reconciliation scans every place of the
-- group: at midnight, and whenever SQL may have missed events. The archiver then closes the open
-- visits of whoever was not listed.
--
-- After a loss of data or a silence, counts may lack viewers or include some who have gone. Until
-- the next reconciliation begins, they set no peak or total and are not archived.
--
-- walks  hash  room or SITE -> its cursor; '\n' -> the shard and the cursor in the list of rooms
-- meta   reconcile: one of the three below; counts_unreliable; day: since 1970, in the time zone
--#include entries
--#include records
--#include timers

local IDLE, SCHEDULED, RUNNING = 0, 1, 2

local reconcile = {}
do
  local PAGE, ROOMS_PAGE, ROOM_LIST = '200', '50', '\n'
  local BEGIN, SCAN_ROOM_LIST, SCAN_PLACE = 'r', 'R', 'w'  -- timers; the last is of a room
  local cursors = home .. 'walks'
  local is_scanning, has_scanned, first_pages = nil, false, {}

  -- While this is true, somebody who leaves may not have been counted yet.
  function reconcile.is_pending()
    if is_scanning == nil then is_scanning = call('EXISTS', cursors) == 1 end
    return is_scanning or meta.reconcile ~= IDLE
  end

  function reconcile.scan(room)
    call('HSET', cursors, room, '0')
    timers.set(SCAN_PLACE .. room, 0)
    is_scanning = true
  end

  -- Record a room's new count in its total, its peaks and its curve.
  function reconcile.note_count(room, count, rose)
    if meta.counts_unreliable == 1 or group.is_recovering() then return end
    if rose then
      local record = records.open_in_show(room)
      records.raise(record, 'total', count)
      records.raise(record, 'peak', count)
      records.raise(record, records.part(record) .. 'peak', count)
    end
    events.for_archiver('count', nil, room, count)
  end

  local function scan_room(room, cursor)
    local own = base_of(shard_of(room))
    local page = call('ZSCAN', own .. 'room:' .. room, cursor, 'COUNT', PAGE)
    if #page[2] > 0 then
      local present = {}
      for i = 1, #page[2], 2 do present[#present + 1] = page[2][i] end
      records.collect(records.open_in_show(room), 'viewers', present)
      events.for_archiver('present', nil, room, present)
      -- History may have missed their turns too.
      local has_records = config.archive and call('EXISTS', own .. 'holds:' .. room) == 1
      local texts = has_records and call('HMGET', own .. 'holds:' .. room, unpack(present))
      local away = {}
      for i, text in ipairs(texts or NONE) do
        if text and entries.status(text) == 'away' then away[#away + 1] = present[i] end
      end
      events.of_viewers('figures.away', away, room, NONE)
    end
    if cursor == '0' then first_pages[#first_pages + 1] = room end
    return page
  end

  -- Only those who are in no room are news here.
  local function scan_site(cursor)
    local page = call('HSCAN', home .. 'holds:', cursor, 'COUNT', PAGE)
    for i = 1, #page[2], 2 do
      local text = page[2][i + 1]
      if entries.status(text) and entries.is_roomless(text) then
        events.for_archiver('online', page[2][i])
      end
    end
    return page
  end

  timers.handlers[SCAN_PLACE] = function(room)
    local cursor = call('HGET', cursors, room) or '0'
    local page = room == SITE and scan_site(cursor) or scan_room(room, cursor)
    if page[1] == '0' then
      call('HDEL', cursors, room)
    else
      call('HSET', cursors, room, page[1])
      timers.set(SCAN_PLACE .. room, 0)
    end
    has_scanned = true
    return 4 + #page[2] / 4
  end

  timers.handlers[SCAN_ROOM_LIST] = function()
    if meta.reconcile ~= RUNNING then return end
    local shard, cursor = split(call('HGET', cursors, ROOM_LIST) or FIRST_SHARD .. '\n0')
    local found = 0
    shard = shard + 0
    while shard <= LAST_SHARD and found < ROOMS_PAGE + 0 do
      local page = call('ZSCAN', base_of(shard) .. 'rooms', cursor, 'COUNT', ROOMS_PAGE)
      for i = 1, #page[2], 2 do reconcile.scan(page[2][i]) end
      cursor, found = page[1], found + #page[2] / 2
      if cursor == '0' then shard = shard + 1 end
    end
    if shard > LAST_SHARD then
      call('HDEL', cursors, ROOM_LIST)
    else
      call('HSET', cursors, ROOM_LIST, shard .. '\n' .. cursor)
      -- Due just after this page's scans, so that only one page of rooms waits at a time.
      timers.set(SCAN_ROOM_LIST, 1)
    end
    has_scanned = true
    return 1 + found
  end

  local function begin()
    -- The archiver is told whether counts have been withheld.
    if config.archive then
      events.in_every_shard('figures.roll_began', meta.counts_unreliable == 1)
    end
    meta.reconcile, meta.counts_unreliable = RUNNING, 0
    call('HSET', cursors, ROOM_LIST, FIRST_SHARD .. '\n0')
    timers.set(SCAN_ROOM_LIST, 0)
    reconcile.scan(SITE)
  end
  timers.handlers[BEGIN] = begin

  -- Schedule a reconciliation. It waits for nodes to refill the group, and for the viewers of
  -- their former leases to be swept, plus `delay`.
  function reconcile.request(delay)
    meta.reconcile = SCHEDULED
    timers.set(BEGIN, (delay or 0) + 3 * config.renewal + config.grace, 'GT')
  end

  -- Runs at the end of a call, before the records are saved.
  function reconcile.finish()
    for _, room in ipairs(first_pages) do
      local count = call('ZCARD', base_of(shard_of(room)) .. 'room:' .. room)
      if count > 0 then reconcile.note_count(room, count, true) end
    end
    if has_scanned and meta.reconcile == RUNNING and call('EXISTS', cursors) == 0 then
      meta.reconcile = IDLE
      if config.archive then events.in_every_shard('figures.roll_ended') end
    end
    local is_prolonged = meta.recovering_until ~= stored.recovering_until
    if group.is_recovering() and (meta.counts_unreliable == 0 or is_prolonged) then
      meta.counts_unreliable = 1
      reconcile.request()
    end
  end

  -- Nodes are about to say what happened meanwhile. The delay lets dead ones' leases run out.
  if group.silent_since and call('EXISTS', home .. 'leases') == 1 then
    meta.counts_unreliable = 1
    reconcile.request(config.lease - 2 * config.renewal)
  end

  -- A clock that steps back over midnight does not bring yesterday back.
  local today = day_of(now)
  if today > meta.day or today < meta.day - 1 then
    meta.day = today
    if meta.reconcile ~= SCHEDULED and call('EXISTS', home .. 'leases') == 1 then begin() end
  end
end

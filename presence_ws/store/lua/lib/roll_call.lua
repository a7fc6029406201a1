-- Counting those who are already there, a page at a time.
--
-- A walk counts one room's viewers in its show and day and tells the archiver who they are. A new
-- show needs one. A roll call walks every room: at midnight, and whenever SQL may have missed
-- something. Between an upset and its roll call the shard is hushed: its counts may lack viewers
-- or include ghosts, so they set no peak and are not archived.
--
-- walks  hash  room -> stamp of the last viewer walked; '' -> the roll call's place in `rooms`
--#include records

local roll_call = {}
do
  local NONE, OWED, RUNNING = 0, 1, 2
  local DAY, PAGE, ROOMS_PAGE = 86400000, 200, 50
  local walking, walked, begun = nil, false, {}

  function roll_call.report(kind, viewer, room, detail)
    if config.archive then shard.emit('figures.' .. kind, viewer, room, detail) end
  end
  local report = roll_call.report

  -- Whether somebody who leaves now might not have been counted yet.
  function roll_call.is_walking()
    if walking == nil then walking = call('EXISTS', base .. 'walks') == 1 end
    return walking
  end

  function roll_call.walk(room)
    call('HSET', base .. 'walks', room, '0')
    shard.schedule('w' .. room, 0)
    walking = true
  end

  function roll_call.note_count(room, count, rose)
    local hushed = meta.hushed == 1 or meta.settle > meta.clock
    if rose then
      local record = records.showing(room)
      local changed = records.raise(record, 'total', count)
      if not hushed then
        records.raise(record, 'peak', count)
        records.raise(record, records.part(record) .. 'peak', count)
      elseif changed then
        records.part(record)
      end
    end
    if not hushed then report('count', nil, room, count) end
  end

  function shard.chores.w(room)
    local key, after = base .. 'room:' .. room, call('HGET', base .. 'walks', room) or '0'
    local page = call('ZRANGE', key, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0', digits(PAGE),
      'WITHSCORES')
    if #page > 0 then
      local record, present = records.showing(room), {}
      for i = 1, #page, 2 do
        present[#present + 1] = page[i]
        records.gather(record, 'viewers', page[i])
      end
      report('present', nil, room, present)
      if after == '0' then begun[#begun + 1] = room end
    end
    if #page == 2 * PAGE then
      call('HSET', base .. 'walks', room, digits(tonumber(page[#page])))
      shard.schedule('w' .. room, 0)
    else
      call('HDEL', base .. 'walks', room)
    end
    walked = true
    return 4 + #page / 4
  end

  local function begin()
    meta.roll, meta.hushed, walking = RUNNING, 0, true
    report('roll_began')
    call('HSET', base .. 'walks', '', '0')
    shard.schedule('R', 0)
  end
  shard.chores.r = begin

  function shard.chores.R()
    if meta.roll ~= RUNNING then return end
    local place = call('HGET', base .. 'walks', '') or '0'
    local page = call('ZSCAN', base .. 'rooms', place, 'COUNT', digits(ROOMS_PAGE))
    for i = 1, #page[2], 2 do roll_call.walk(page[2][i]) end
    if page[1] == '0' then
      call('HDEL', base .. 'walks', '')
    else
      call('HSET', base .. 'walks', '', page[1])
      -- A little later than those walks, so that few rooms wait in `walks` at a time.
      shard.schedule('R', 1)
    end
    walked = true
    return 1 + #page[2] / 2
  end

  -- The delay lets nodes refill the shard, and lets the viewers of their former leases be swept.
  function roll_call.request(delay)
    meta.roll = OWED
    shard.schedule('r', (delay or 0) + 3 * config.renewal + config.grace, 'GT')
  end

  -- Ends a call, before the records are saved.
  function roll_call.finish()
    for _, room in ipairs(begun) do
      roll_call.note_count(room, call('ZCARD', base .. 'room:' .. room), true)
    end
    if walked and meta.roll == RUNNING and call('EXISTS', base .. 'walks') == 0 then
      meta.roll = NONE
      report('roll_ended')
    end
    if meta.settle > meta.clock and (meta.hushed == 0 or meta.settle ~= stored.settle) then
      meta.hushed = 1
      roll_call.request()
    end
  end

  -- No node has called for long. Whoever is still listed did not watch all that time.
  if stored.wall and now - stored.wall > config.gap and call('EXISTS', base .. 'rooms') == 1 then
    report('gap', nil, nil, stored.wall)
    call('UNLINK', base .. 'walks')
    meta.hushed = 1
    roll_call.request(config.lease)
  end

  local offsets = config.offsets
  local today = math.floor((now + (now < offsets[2] and offsets[1] or offsets[3])) / DAY)
  -- A clock that steps back over midnight does not bring yesterday back.
  if today > meta.day or today < meta.day - 1 then
    meta.day = today
    if meta.roll ~= OWED and call('EXISTS', base .. 'rooms') == 1 then begin() end
  end
end

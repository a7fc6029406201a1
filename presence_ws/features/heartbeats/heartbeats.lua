-- Heartbeats that a backend reports. To the engine they are those of one more tab, named `*`.
--
-- Successive requests may reach different nodes, and then Redis in any order. So the dates decide
-- between a beat and a goodbye.
--
-- entry  h  when a node took the latest beat
--
-- request.heartbeats  parts; is_behind: after an outage, the node has more beats than this call
-- part    room, shard; on_site: it is for the site's records; is_limited: the room has a capacity
--         kind: 'beat', 'goodbye', or 'covered' for the beats of a guest whom a user covers
--         viewers, and for each: since, at (of the latest beat) and till
--         is_refill; is_asking: the backend waits to hear who gets in
-- result.heartbeats   {part's number from 1, viewer, 'full' or 'unknown'} of those who are kept out
--#include features/policies/seats

table.insert(sync.before_timers, function(result)
  if not request.heartbeats then return end
  define_the_rest()
  local SAID_GOODBYE = 'b'  -- a notice: room \n viewer \n when

  local function earliest_end(text)
    local earliest = math.huge
    for ends in string.gmatch(text, '\te(%d+)') do earliest = math.min(earliest, ends + 0) end
    return earliest
  end

  -- Nearly every beat only prolongs its block. Nothing follows from that, so it needs none of
  -- editing.lua. Returns the indexes of the other beats.
  local function prolong(place, part, head)
    local viewers, texts = part.viewers, call('HMGET', place.holds, unpack(part.viewers))
    local timer, clock_offset = places.TIMER .. place.room .. '\n', meta.clock - now
    local writes, deadlines, length, others, is_other = {}, {}, 0, {}, {}
    local max = math.max
    for i = 1, #viewers do
      local viewer, text, since, till = viewers[i], texts[i] or '', part.since[i], part.till[i]
      local first, last = find(text, head, 1, true)
      local old_at, old_ends, old_since, old_till, after
      if first and till > now and not is_other[viewer] and not find(text, '\n!', 1, true) then
        old_at, old_ends, old_since, old_till, after =
          match(text, '^(%d+)\te(%d+) (%d+) (%d+)()', last + 1)
      end
      old_till = old_till and old_till + 0
      if old_till and old_till >= since and old_since + 0 <= since then
        local ends = max(old_ends + 0, till + clock_offset)
        local own = format('%d\te%d %s %d',
          max(old_at + 0, part.at[i]), ends, old_since, max(old_till, till))
        if first == 1 and after > #text then
          text = head .. own
        else
          text = sub(text, 1, last) .. own .. sub(text, after)
          ends = earliest_end(text)
        end
        writes[length + 1], writes[length + 2] = viewer, text
        deadlines[length + 1], deadlines[length + 2] = digits(ends), timer .. viewer
        length = length + 2
      else
        others[#others + 1], is_other[viewer] = i, true
      end
    end
    call_on_all('HSET', place.holds, writes)
    timers.replace(deadlines, NONE)
    return others
  end

  -- The record has only this tab's blocks. See beats.apply.
  local function edit(record, row, is_held)
    local beat_at = to_number(match(record.text, '\th(%d+)'))
    local goodbye_at = to_number(match(record.text, '\n![^\t]*\te%d+ (%d+)'))
    if row.kind == 'goodbye' then
      if row.at < math.max(beat_at, goodbye_at) then return is_held end
      beats.say_goodbye(record, row.tab, row.till, row.at)
      -- Another node would bring them back after a loss.
      if beat_at > 0 and row.tells_nodes then
        changes.note(SAID_GOODBYE, row.room .. '\n' .. row.viewer .. '\n' .. digits(row.at))
      end
      return is_held
    end

    if row.at < goodbye_at then
      row.till = math.min(row.till, goodbye_at + config.grace)
    elseif row.is_view and not is_held then
      record.view_address = ''
    end
    row.share = row.status .. '\th' .. digits(math.max(beat_at, row.at))
    if row.kind == 'covered' then row.share = row.share .. '\tv' end
    beats.beat(record, row)
    return true
  end

  -- Why a beat is kept out, if it is. One that no backend waits for was accepted already, and is
  -- then checked as any late arrival is.
  local function refusal(place, part, viewer)
    if part.is_asking and meta.full == 1 and not call('ZSCORE', place.set, viewer) then
      return 'unknown'
    end
    local verdict = part.is_limited and seating.decide({room = part.room, viewer = viewer})
    if not verdict or verdict == 'granted' then return nil end
    if verdict ~= 'unknown' then return 'full' end
    return part.is_asking and verdict or nil
  end

  local function apply(part, refuse)
    local room, kind, on_site = part.room, part.kind, part.on_site
    known_shards[room] = part.shard
    local place = places.open(on_site and SITE or room)
    local tab, status = on_site and '* ' .. room or '*', on_site and '\to' .. room or '\to'
    local indexes, rows = {}, {}
    if kind == 'beat' then
      indexes = prolong(place, part, '\n@' .. tab .. status .. '\th')
    else
      for i = 1, #part.viewers do indexes[i] = i end
    end

    for _, i in ipairs(indexes) do
      local viewer, till = part.viewers[i], part.till[i]
      local since = kind == 'covered' and math.min(now, till) or part.since[i]
      local cause = kind ~= 'goodbye' and till > now and refusal(place, part, viewer)
      if cause then
        refuse(viewer, cause)
      else
        rows[#rows + 1] = {
          viewer = viewer, room = room, kind = kind, tab = tab, status = status,
          since = since, at = part.at[i], till = till, stamp = since * 1000,
          is_view = not (on_site or part.is_refill), tells_nodes = room == place.room,
        }
      end
    end
    if #rows == 0 then return end

    place.is_limited = part.is_limited
    local edited = beats.apply(place, rows, edit)
    places.save(place)
    for _, row in ipairs(part.is_limited and kind ~= 'goodbye' and rows or NONE) do
      local is_out = row.till > now and not entries.is_held(edited[row.viewer].text)
      if is_out then refuse(row.viewer, 'full') end
    end
    -- The operator has used the room, so it is none of those that guests make up.
    local audience = not on_site and records.opened(room)
    if audience and audience.viewers and not audience.fields.kept then
      records.set(audience, 'kept', 1)
    end
  end

  -- Nobody must time out while their beat waits for its turn.
  if request.heartbeats.is_behind then group.recover_for(config.renewal) end
  result.heartbeats = {}
  for number, part in ipairs(request.heartbeats.parts) do
    apply(part, function(viewer, cause)
      table.insert(result.heartbeats, {number, viewer, cause})
    end)
  end
  browsers.finish()
end)

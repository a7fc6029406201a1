-- Changes single records: places.load(), edit a record's `text`, and places.save(). What follows
-- from the new text is worked out here, whoever has edited it and why.
--#include erased
--#include places

on_demand(function()
  local TIMER = 'h'  -- room \n viewer: a block of their record ends
  places.TIMER = TIMER

  -- The records of these viewers, by viewer. Each has:
  --   text, before  as it is to be, and as it was
  --   stamp         in the set, if they are; wanted_stamp: for it, if they are to arrive
  --   stays         holds that have ended, each {since, till, was_held}; see places.end_stay
  --   absence       {since, till}, once it is settled: see note_absence
  function places.load(place, viewers)
    local pending, missing = place.pending, {}
    local records = pending.records
    for _, viewer in ipairs(viewers) do
      if not records[viewer] then records[viewer], missing[#missing + 1] = true, viewer end
    end
    if #missing == 0 then return records end
    local texts = call('HMGET', place.holds, unpack(missing))
    local stamps = call('ZMSCORE', place.set, unpack(missing))
    for i, viewer in ipairs(missing) do places.add_record(place, viewer, texts[i], stamps[i]) end
    return records
  end

  -- From what Redis has of a viewer whose record is not loaded.
  function places.add_record(place, viewer, stored, score)
    local pending, stamp = place.pending, score and score + 0
    local text = stored or (stamp and not place.is_site and entries.implied(stamp)) or ''
    local record = {viewer = viewer, text = text, before = text, stored = stored, stamp = stamp}
    pending.records[viewer], pending.order[#pending.order + 1] = record, record
  end

  function places.record(place, viewer)
    return places.load(place, {viewer})[viewer]
  end

  -- A holder had the viewer for that time. Unless `was_held`, Redis never knew of it.
  -- `since` is nil if history has all of it but its end.
  function places.end_stay(record, since, till, was_held)
    if was_held and entries.has(record.before, 'c') then since = nil end  -- That was no visit.
    local stay = {since = since, till = math.min(till, now), was_held = was_held}
    table.insert(list_in(record, 'stays'), stay)
    return stay
  end

  -- The viewer's place in line ends, whoever has kept it.
  function places.end_wait(record)
    record.text = string.gsub(record.text, '\n[^\n]*', function(block)
      if not entries.is_waiting(block) then return block end
      local rest = string.gsub(block, '\tq%d+', '')
      -- A node's block may also say who is in a guest's browser.
      return find(rest, '\t', 1, true) and not entries.has(rest, 'e') and rest or ''
    end)
  end

  local function was_stored(record, block)
    local at = find(record.before, match(block, '^\n[^\t]*\t'), 1, true)
    local stored = at and match(record.before, '\n[^\n]*', at)
    return stored ~= nil and select(2, entries.timing(stored)) == select(2, entries.timing(block))
  end

  -- A block that ends by itself has been taken out of the record.
  function places.end_block(record, block)
    local _, since, till = entries.timing(block)
    local was_held = was_stored(record, block)
    if entries.is_held(block) and (was_held or not erased.after(record.viewer, since)) then
      local stay = places.end_stay(record, not was_held and since or nil, till, was_held)
      stay.is_roomless = entries.is_roomless(block)
    end
  end

  -- Returns when the next of those that remain ends.
  local function end_timed_blocks(record)
    local next_end
    record.text = entries.without(record.text, function(block)
      local ends = entries.timing(block)
      if not ends then return false end
      -- While Redis is being refilled, a later beat may be on its way.
      local may_go_on = group.is_recovering()
        and (entries.is_held(block) or entries.is_waiting(block))
      if ends > meta.clock or (may_go_on and was_stored(record, block)) then
        next_end = math.min(next_end or ends, ends)
        return false
      end
      record.is_replaced = record.is_replaced or find(block, '^\nr\t') ~= nil
      places.end_block(record, block)
      return true
    end)
    return next_end
  end

  -- The latest end among the holds that are known to have ended, or zero.
  local function last_seen(record)
    local _, block = entries.take(record.text, 'l')
    local latest = block and select(3, entries.timing(block)) or 0
    for _, stay in ipairs(record.stays or NONE) do latest = math.max(latest, stay.till) end
    return latest
  end

  -- After an outage, a hold that seems to go on may prove to have ended before this late one.
  local function keep_last_seen(record)
    local till = last_seen(record)
    if till >= ON_TIME_FROM or not entries.is_held(record.text) then return end
    local timing = entries.timed(meta.clock + config.lease, till, till)
    record.text = entries.take(record.text, 'l') .. '\nl' .. timing
  end

  -- The viewer never left the set, but a late end shows that nobody held them for a while. So this
  -- is a new visit, with a new stamp.
  local function note_absence(place, pending, record)
    local last
    for _, stay in ipairs(record.stays) do
      if stay.was_held and (not last or stay.till > last.till) then last = stay end
    end
    if not last or last.till >= ON_TIME_FROM then return end
    local since = entries.since(record.text, place.is_site)
    if since <= last.till + (last.slack or 0) then return end
    record.absence = {since = last.till, till = since}
    -- A node that only paused says that its members have kept their places.
    local stamp = since * 1000 + to_number(match(record.text, '^\n(%d+)\t'))
    record.stamp = math.max(record.stamp, math.min(stamp, record.wanted_stamp or stamp))
    append_pair(pending.scores, digits(record.stamp), record.viewer)
  end

  local function note_move(place, pending, record)
    local viewer = record.viewer
    if record.status and not record.stamp then
      local since = entries.has(record.before, 'c') and now
        or place.is_site and math.floor((record.wanted_stamp or math.huge) / 1000)
        or entries.since(record.text)
      pending.arrived[#pending.arrived + 1] = viewer
      append_pair(pending.scores, digits(record.wanted_stamp or now * 1000), viewer)
      if since < ON_TIME_FROM then pending.dates[viewer] = since end
    elseif record.stamp and not record.status then
      local till = 0
      for _, stay in ipairs(record.stays or NONE) do
        if stay.was_held then till = math.max(till, stay.till) end
      end
      till = till > 0 and till or now
      pending.gone[#pending.gone + 1] = viewer
      if till < ON_TIME_FROM then pending.dates[viewer] = till end
      -- Somebody who goes on under another id has not left.
      record.is_replaced = record.is_replaced or entries.has(record.text, 'c')
      local left_at = math.max(till, last_seen(record))
      if not record.is_replaced then
        append_pair(pending.left_at, digits(left_at * place.unit), viewer)
      end
    elseif record.stamp and record.stays then
      note_absence(place, pending, record)
    end
  end

  -- The user who covers this guest may be refilled later, by another node.
  local function presume_covered(record)
    record.text, record.was_covered = string.gsub(record.text, '\tv', ''), true
    if not group.is_recovering() then return end
    local timing = entries.timed(meta.recovering_until, now, now)
    record.text = entries.take(record.text, '^') .. '\n^\tc' .. timing
  end

  -- The user may have another device, whose node has yet to refill. If not, they have left now.
  local function await_other_devices(record)
    if not record.stamp or is_guest(record.viewer) or entries.is_held(record.text) then return end
    local shown = string.gsub(string.gsub(record.before, '\n[^\t]*', ''), '\t[deg][^\t]*', '')
    local timing = entries.timed(meta.recovering_until, record.stamp / 1000, now)
    record.text = record.text .. '\nr' .. shown .. timing
  end

  local function settle(place, pending, record, deadlines, cancelled)
    local viewer = record.viewer
    if entries.has(record.text, 'v') then presume_covered(record) end
    if record.is_replaced and group.is_recovering() then await_other_devices(record) end
    if record.stays then keep_last_seen(record) end
    local next_end = entries.has(record.text, 'e') and end_timed_blocks(record)
    for _, hook in ipairs(places.on_record) do hook(place, record) end
    if next_end and entries.has(record.text, 'e') then
      append_pair(deadlines, digits(next_end), TIMER .. place.room .. '\n' .. viewer)
    elseif entries.has(record.before, 'e') then
      cancelled[#cancelled + 1] = TIMER .. place.room .. '\n' .. viewer
    end

    record.status = entries.status(record.text)
    note_move(place, pending, record)
    for _, hook in ipairs(places.on_settled) do hook(place, record) end

    local stamp = record.status and not place.is_site and (record.stamp or record.wanted_stamp)
    local is_implied = stamp and record.text == entries.implied(stamp)
    local text = record.text ~= '' and not is_implied and record.text
    if text and text ~= record.stored then
      append_pair(pending.writes, viewer, text)
    elseif record.stored and not text then
      pending.deletes[#pending.deletes + 1] = viewer
    end
  end

  function places.settle(place, pending)
    local deadlines, cancelled = {}, {}
    for _, record in ipairs(pending.order) do
      settle(place, pending, record, deadlines, cancelled)
    end
    timers.replace(deadlines, cancelled)
  end

  -- Due timers only name their viewers, so that each place's are loaded and saved together.
  local due = {}

  timers.handlers[TIMER] = function(subject)
    local room, viewer = split(subject)
    table.insert(list_in(due, room), viewer)
  end

  function places.end_what_is_due()
    for room, viewers in pairs(due) do
      local place = places.open(room)
      places.load(place, viewers)
      places.save(place)
    end
  end
end)

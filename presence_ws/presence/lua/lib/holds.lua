-- Applies what a node says of one place. A node always sends its whole share of a record, so
-- nothing here does harm if it comes twice.
--
-- part  room, shard
--       viewers, stamps, shares: those whom the node holds. The usual share of a room is ''.
--       leavers, left_at: those whom it holds no longer, and since when, as the departed are scored
--       stays: {viewer, since, till, was_held, is_roomless} for any other hold that has ended
--       guests, users: see browsers.sign_in; replaced: {room, user}, see browsers.finish_on_site
--       beats: see beats.apply; dismissed: {room, viewer} whose beats end at once
--       shards: on the site, those of the viewers and then of the leavers
--       is_limited: every arrival must pass places.on_record
--#include browsers

local holds = {}
do
  local function end_stays(place, lease, rows)
    local viewers = {}
    for i, row in ipairs(rows) do viewers[i] = row[1] end
    local records = places.load(place, viewers)
    for _, row in ipairs(rows) do
      local viewer, since, till, was_held, is_roomless = unpack(row)
      local record, block = records[viewer], nil
      if was_held then record.text, block = entries.take(record.text, lease) end
      if block or (not was_held and not erased.after(viewer, since)) then
        places.end_stay(record, since, till, was_held).is_roomless = is_roomless
      end
    end
  end

  local function hold_again(place, lease, part, indexes)
    local viewers = {}
    for n, i in ipairs(indexes) do viewers[n] = part.viewers[i] end
    local records = places.load(place, viewers)
    for _, i in ipairs(indexes) do
      local record, share, stamp = records[part.viewers[i]], part.shares[i], part.stamps[i] + 0
      local text, earlier = entries.take(record.text, lease)
      local block = share == '' and entries.implied(stamp) or '\n' .. lease .. share
      record.text, record.wanted_stamp = text .. block, stamp
      if not earlier and not place.is_site then record.held_since = entries.since(block) end
    end
  end

  local function hold(place, lease, part)
    local viewers, stamps, shares, pending = part.viewers, part.stamps, part.shares, place.pending
    local records, arrived, scores, writes = pending.records, pending.arrived, pending.scores, pending.writes
    local texts, present = places.look_up(place, viewers)
    local is_site, others, prefix = place.is_site, {}, '\n' .. lease
    -- Stamps have the same length, so they compare as text.
    local on_time = digits(ON_TIME_FROM * 1000)
    for i = 1, #viewers do
      local viewer, share = viewers[i], shares[i]
      local status = share == '' and 'online' or entries.status(share)
      local is_plain = not status or (status == 'online' and not part.is_limited
        and (share == '' or (is_site and not entries.is_roomless(share))))
      if texts[i] or present[i] or records[viewer] or place.browsers[viewer] or not is_plain then
        others[#others + 1] = i
      else
        if share ~= '' then append_pair(writes, viewer, prefix .. share) end
        if status then
          arrived[#arrived + 1] = viewer
          append_pair(scores, stamps[i], viewer)
          if stamps[i] < on_time then pending.dates[viewer] = math.floor(stamps[i] / 1000) end
        end
      end
    end
    hold_again(place, lease, part, others)
  end

  local function release_shared(place, lease, part, indexes, heard_at)
    local viewers = {}
    for n, i in ipairs(indexes) do viewers[n] = part.leavers[i] end
    local records = places.load(place, viewers)
    for _, i in ipairs(indexes) do
      local record, block = records[part.leavers[i]], nil
      record.text, block = entries.take(record.text, lease)
      if block and entries.is_held(block) then
        local till = math.floor(part.left_at[i] / place.unit)
        local since = math.max(heard_at, place.is_site and 0 or entries.since(block))
        places.end_stay(record, math.min(since, till), till, true)
      end
    end
  end

  local function release(place, lease, part, heard_at)
    local leavers, pending = part.leavers, place.pending
    local records, gone, left_at, deletes = pending.records, pending.gone, pending.left_at, pending.deletes
    local texts, stamps = places.look_up(place, leavers)
    local others, prefix, number = {}, '\n' .. lease .. '\t', lease + 0
    local on_time = digits(ON_TIME_FROM * place.unit)
    for i = 1, #leavers do
      local viewer, text = leavers[i], texts[i]
      local is_alone, counts = false, true
      if text then
        counts = entries.status(text)
        is_alone = sub(text, 1, #prefix) == prefix and not find(text, '\n', 2, true)
          and (place.is_site or not entries.is_held(text))
      else
        is_alone = stamps[i] and stamps[i] % 1000 == number
      end
      if records[viewer] or place.browsers[viewer] or not is_alone then
        others[#others + 1] = i
      else
        if text then deletes[#deletes + 1] = viewer end
        if counts then
          local at = part.left_at[i]
          gone[#gone + 1] = viewer
          append_pair(left_at, at, viewer)
          if at < on_time then pending.dates[viewer] = math.floor(at / place.unit) end
        end
      end
    end
    release_shared(place, lease, part, others, heard_at)
  end

  local function note_shards(part)
    local viewers, leavers, shards = part.viewers or NONE, part.leavers or NONE, part.shards
    if events.has_webhook() then
      for i = 1, #viewers do known_shards[viewers[i]] = shards[i] end
    end
    for i = 1, #leavers do known_shards[leavers[i]] = shards[#viewers + i] end
  end

  -- `heard_at` is when the node last had an answer with nothing held back.
  function holds.apply(lease, part, heard_at)
    if part.shards then note_shards(part) else known_shards[part.room] = part.shard end
    local place = places.open(part.room)
    place.is_limited = part.is_limited
    -- First: when a node dismisses a viewer it drops their unsent beats, so any here are newer.
    for _, row in ipairs(part.dismissed or NONE) do
      beats.dismiss(places.record(place, row[2]), place.is_site and row[1] or nil)
    end
    for _, row in ipairs(part.replaced or NONE) do browsers.finish_on_site(place, unpack(row)) end
    if part.stays then end_stays(place, lease, part.stays) end
    if part.beats then beats.apply(place, part.beats) end
    place.browsers = browsers.named_in(part)
    if part.viewers then hold(place, lease, part) end
    if part.leavers then release(place, lease, part, heard_at) end
    if part.beats then browsers.note_beats(place, part.beats) end
    if part.guests then browsers.sign_in(place, lease, part.guests, part.users) end
    places.save(place)
  end
end

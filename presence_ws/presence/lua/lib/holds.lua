-- Applies what a node says of one place. A node always sends its whole share of a record, so
-- nothing here does harm if it comes twice.
--
-- part  room, shard; oldest: the earliest date of its viewers and leavers
--       viewers, stamps, shares: those whom the node holds. The usual share of a room is ''.
--       dates: viewer -> when they came, if that is long ago and before their stamp
--       leavers, left_at: those whom it holds no longer, and since when, as the departed are scored
--       stays: {viewer, since, till, was_held, is_roomless} for any other hold that has ended
--       spells: see away.late_spells
--       guests, users: see browsers.sign_in; replaced: {room, user}, see browsers.finish_on_site
--       sought: {room, guest}, see browsers.seek_user
--       beats: see beats.apply; dismissed: {room, viewer} whose beats end at once
--       unqueued: {room, viewer} whose place in line does
--       browsers: the set of its viewers and leavers whom its `guests` or `beats` name too
--       shards: on the site, viewer -> shard, for those who are likely to need it
--       is_limited: every arrival must pass places.on_record
--#include away
--#include browsers

local holds = {}
do
  local function note_if_late(pending, viewer, date)
    if date < ON_TIME_FROM then pending.dates[viewer] = math.floor(date) end
  end

  -- Whether an arrival with that share needs nothing but to be written down.
  local function is_usual_arrival(place, share, status)
    if place.is_limited then return false end
    return share == '' or place.is_site and status == 'online' and not entries.is_roomless(share)
  end

  local function hold(place, lease, part)
    local viewers, stamps, shares, pending = part.viewers, part.stamps, part.shares, place.pending
    local texts, present = places.look_up(place, viewers)
    local loaded, named = places.peek(pending, 'records'), part.browsers or NONE
    local has_late = part.oldest < ON_TIME_FROM
    local arrived, scores, writes, others = {}, {}, {}, {}
    local arrivals, written = 0, 0
    -- Most viewers of a batch have the same share, so what follows from it is worked out once.
    local share, counts, is_usual, text
    for i = 1, #viewers do
      local viewer = viewers[i]
      if shares[i] ~= share then
        share = shares[i]
        counts, text = share == '' or entries.status(share), share ~= '' and '\n' .. lease .. share
        is_usual = counts and is_usual_arrival(place, share, counts)
          or not (counts or entries.is_waiting(share))
      end
      if texts[i] or present[i] or loaded[viewer] or named[viewer] or not is_usual then
        others[#others + 1] = i
      else
        if text then
          written = written + 2
          writes[written - 1], writes[written] = viewer, text
        end
        if counts then
          arrivals = arrivals + 1
          arrived[arrivals] = viewer
          scores[2 * arrivals - 1], scores[2 * arrivals] = stamps[i], viewer
          if has_late then
            note_if_late(pending, viewer, (part.dates or NONE)[viewer] or stamps[i] / 1000)
          end
        end
      end
    end
    pending.arrived, pending.scores, pending.writes = arrived, scores, writes
    if #others > 0 then
      define_the_rest()
      for _, i in ipairs(place.is_site and NONE or others) do
        if not pending.records[viewers[i]] then
          places.add_record(place, viewers[i], texts[i] or false, present[i] or false)
        end
      end
      holds.hold_again(place, lease, part, others)
    end
  end

  local function release(place, lease, part, heard_at)
    local leavers, times, pending = part.leavers, part.left_at, place.pending
    local texts, stamps = places.look_up(place, leavers)
    local loaded, named = places.peek(pending, 'records'), part.browsers or NONE
    local has_late = part.oldest < ON_TIME_FROM
    local gone, left_at, deletes, others = {}, {}, {}, {}
    local departures, deleted, number = 0, 0, lease + 0
    local own_block = '^\n' .. lease .. '\t'
    local text, counts, is_alone = nil, true, false
    for i = 1, #leavers do
      local viewer = leavers[i]
      if not texts[i] then
        text, counts, is_alone = nil, true, stamps[i] and stamps[i] % 1000 == number
      elseif texts[i] ~= text then
        text = texts[i]
        local is_held = entries.is_held(text)
        counts = is_held and entries.status(text)
        is_alone = (place.is_site or not (is_held or entries.is_waiting(text)))
          and find(text, own_block) and not find(text, '\n', 2, true)
      end
      if loaded[viewer] or named[viewer] or not is_alone then
        others[#others + 1] = i
      else
        if text then deletes[deleted + 1], deleted = viewer, deleted + 1 end
        if counts then
          departures = departures + 1
          gone[departures] = viewer
          left_at[2 * departures - 1], left_at[2 * departures] = times[i], viewer
          if has_late then note_if_late(pending, viewer, times[i] / place.unit) end
        end
      end
    end
    pending.gone, pending.left_at, pending.deletes = gone, left_at, deletes
    if #others > 0 then
      define_the_rest()
      holds.release_shared(place, lease, part, others, heard_at)
    end
  end

  -- `heard_at` is when the node last had an answer with nothing held back.
  function holds.apply(lease, part, heard_at)
    known_shards[part.room] = part.shard
    if part.shards then setmetatable(known_shards, {__index = part.shards}) end
    local place = places.open(part.room)
    place.is_limited = part.is_limited
    local is_rare = part.dismissed or part.replaced or part.sought or part.unqueued
    if is_rare or part.stays or part.beats or part.spells then define_the_rest() end
    local late_spells = part.spells and away.late_spells(place, lease, part.spells)
    for _, row in ipairs(part.sought or NONE) do browsers.seek_user(place, row[2]) end
    -- First: when a node dismisses a viewer it drops their unsent beats, so any here are newer.
    if part.dismissed then beats.dismiss_all(place, part.dismissed) end
    for _, row in ipairs(part.unqueued or NONE) do places.end_wait(places.record(place, row[2])) end
    if part.stays then holds.end_stays(place, lease, part.stays) end
    if part.beats then beats.apply(place, part.beats) end
    -- After the beats, since the goodbye that it cuts short may be among them.
    for _, row in ipairs(part.replaced or NONE) do browsers.finish_on_site(place, unpack(row)) end
    if part.viewers then hold(place, lease, part) end
    if part.leavers then release(place, lease, part, heard_at) end
    if part.beats then browsers.note_beats(place, part.beats) end
    if part.guests then browsers.sign_in(place, lease, part.guests, part.users) end
    places.save(place)
    if late_spells then away.tell(place, late_spells) end
  end
end

on_demand(function()
  function holds.end_stays(place, lease, rows)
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

  function holds.hold_again(place, lease, part, indexes)
    local viewers = {}
    for n, i in ipairs(indexes) do viewers[n] = part.viewers[i] end
    local records = places.load(place, viewers)
    for _, i in ipairs(indexes) do
      local record, share, stamp = records[part.viewers[i]], part.shares[i], part.stamps[i] + 0
      local text, earlier = entries.take(record.text, lease)
      local block = share == '' and entries.implied(stamp) or '\n' .. lease .. share
      if place.is_site and record.stamp then
        block = block .. (match(earlier or format('\tb%d', stamp / 1000), '\tb%d+') or '')
      end
      record.text, record.wanted_stamp = text .. block, stamp
      if not earlier and not place.is_site then record.held_since = entries.since(block) end
    end
  end

  function holds.release_shared(place, lease, part, indexes, heard_at)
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
end)

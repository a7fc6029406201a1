-- What follows from arrivals and departures in a room: its events, count and figures.
--
-- rooms  sorted set  of each shard: room -> minus its count, so that the busiest come first
--#include figures
--#include editing

local RECENT = 300000
local recent_since = '(' .. digits(now - RECENT)

local rooms = {}
do
  local function note_use(place)
    if place.count_before then return end
    place.count_before = places.count(place)
    changes.note(ROOM_CHANGED, place.room)
  end

  function rooms.note_arrival(place)
    note_use(place)
    if place.count_before == 0 and not place.was_entered then
      events.for_webhooks('room.occupied', nil, place.room)
    end
    place.was_entered = true
  end

  table.insert(places.on_save, function(place, pending)
    if place.is_site then return end
    local room, peek = place.room, places.peek
    local arrived, gone = peek(pending, 'arrived'), peek(pending, 'gone')
    local left_at = peek(pending, 'left_at')
    place.has_departures = place.has_departures or #left_at > 0
    if #arrived + #gone == 0 then return end

    note_use(place)
    if #arrived > 0 then
      rooms.note_arrival(place)
      figures.entered(room, arrived)
    end
    events.of_viewers('viewer.joined', arrived, room, peek(pending, 'dates'))
    events.of_viewers('viewer.left', gone, room, peek(pending, 'dates'))
    figures.left(room, left_at)
  end)

  -- What a count message shows: {count, recent, total, counters}.
  changes.readers[ROOM_CHANGED] = function(room)
    local place = places.open(room)
    local count = places.count(place)
    local recent = count + call('ZCOUNT', place.departed, recent_since, '+inf')
    return {count, recent, figures.read(room, count)}
  end

  function rooms.set_timers(names)
    timers.set_all(DEPARTED_TIMER, names, RECENT)
  end

  table.insert(group.before_commit, function()
    local with_departures = {}
    for _, place in ipairs(places.all) do
      local room, count = place.room, place.count
      if place.count_before then
        if count > 0 then
          call('ZADD', place.base .. 'rooms', digits(-count), room)
        else
          call('ZREM', place.base .. 'rooms', room)
          events.for_webhooks('room.vacated', nil, room)
        end
        figures.recounted(room, place.count_before, count)
      end
      if place.has_departures then with_departures[#with_departures + 1] = room end
    end
    rooms.set_timers(with_departures)
  end)
end

on_demand(function()
  local DEPARTED_KEPT, TRIM = 3600000, 1000

  local function if_late(date)
    return date < ON_TIME_FROM and date or nil
  end

  -- Somebody came and went before Redis heard of them.
  local function pass_through(place, record, stay)
    local room, viewer = place.room, record.viewer
    rooms.note_arrival(place)
    events.emit('viewer.joined', viewer, room, if_late(stay.since))
    events.emit('viewer.left', viewer, room, if_late(stay.till))
    append_pair(place.pending.left_at, digits(stay.till), viewer)
    figures.passed(room, viewer, stay.till)
  end

  -- The set says when Redis heard of a viewer. These tell history what it heard too late.
  local function tell_late_stays(place, record)
    local room, viewer = place.room, record.viewer
    for _, stay in ipairs(record.stays or NONE) do
      local is_late = (stay.was_held and stay.till or stay.since) < ON_TIME_FROM
      if not (record.stamp or record.status or stay.was_held or entries.has(record.text, 'c')) then
        pass_through(place, record, stay)
      elseif is_late and stay.since and (record.status or not (record.stamp and stay.was_held)) then
        events.for_archiver('stayed', viewer, room, {stay.since, stay.till})
      end
    end
    if not (record.stamp and record.status) then return end

    if record.absence then
      events.for_archiver('departed', viewer, room, record.absence.since)
      events.for_archiver('arrived', viewer, room, record.absence.till)
    elseif record.held_since and record.held_since < ON_TIME_FROM then
      events.for_archiver('arrived', viewer, room, record.held_since)
    end
  end

  table.insert(places.on_settled, function(place, record)
    if place.is_site then return end
    tell_late_stays(place, record)
    if record.is_replaced and record.stamp and not record.status then
      figures.replaced(place.room, {record.viewer})
    end
  end)

  -- `recent` falls as departures age, with nobody coming or going, and viewers must be told.
  timers.handlers[DEPARTED_TIMER] = function(room)
    local key = places.open(room).departed
    local old = math.min(TRIM, call('ZCOUNT', key, '-inf', digits(now - DEPARTED_KEPT)))
    if old > 0 then call('ZREMRANGEBYRANK', key, '0', digits(old - 1)) end
    local oldest, oldest_recent = first_score(key), first_score(key, recent_since)
    if old == TRIM then
      timers.set(DEPARTED_TIMER .. room, 0)
    elseif oldest_recent then
      timers.set(DEPARTED_TIMER .. room, math.max(1000, oldest_recent + RECENT - now))
    elseif oldest then
      timers.set(DEPARTED_TIMER .. room, math.max(60000, oldest + DEPARTED_KEPT - now))
    end
    changes.note(ROOM_CHANGED, room)
    return 3 + old / 10
  end
end)

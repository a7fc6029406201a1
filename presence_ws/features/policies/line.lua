-- The waiting line of a room. A viewer is in it for as long as their record there has a `q` entry
-- (entries.lua), so a place is held, swept and refilled just as a seat is.
--
-- Redis gives out the stamps, and nodes bring them back with every share. seats.lua says whose
-- turn it is.
--
-- line:<room>  sorted set  viewer -> the stamp in their record
-- holder  t    a ticket: it keeps a new place until a node's share or a beat does
--#include browsers
--#include rebuild

local line = {}
on_demand(function()
  local LONGEST, TICKET_KEPT = 100000, 4000
  local TICKET = 't'
  line.CHANGED = 'q'  -- of a room; also a timer, which only says so
  local GIVEN_UP, MOVED_UP = 'Q', '<'  -- notices: room \n viewer, and that \n stamp

  function line.key(place)
    return place.base .. 'line:' .. place.room
  end

  function line.length(place)
    return call('ZCARD', line.key(place))
  end

  -- How many are ahead of the viewer, or false.
  function line.rank(place, viewer)
    return call('ZRANK', line.key(place), viewer)
  end

  local function stamp_in(text)
    local earliest
    for stamp in string.gmatch(text, '\tq(%d+)') do
      earliest = math.min(earliest or math.huge, stamp + 0)
    end
    return earliest
  end

  -- Have nodes end the viewer's wait: it goes on under another id.
  function line.give_up(place, viewer)
    changes.note(GIVEN_UP, place.room .. '\n' .. viewer)
  end

  -- The next four change the set at once, since later asks of this call depend on it. The caller
  -- saves the place.

  function line.remove(place, viewer)
    if call('ZREM', line.key(place), viewer) == 0 then return end
    places.end_wait(places.record(place, viewer))
  end

  local function give_ticket(place, viewer, stamp)
    local record = places.record(place, viewer)
    local timing = entries.timed(meta.clock + TICKET_KEPT, now, now)
    record.text = entries.take(record.text, TICKET) .. format('\n%s\tq%d', TICKET, stamp) .. timing
    call('ZADD', line.key(place), digits(stamp), viewer)
    changes.withdraw(GIVEN_UP, place.room .. '\n' .. viewer)
  end

  -- Returns as line.turn does, or nil if the line is full.
  function line.join(place, viewer)
    local length = line.length(place)
    if length >= LONGEST then return nil end
    if not place.is_joined then
      -- The last one may have come from a server whose clock was ahead.
      meta.stamp, place.is_joined = math.max(meta.stamp, to_number(line.last_stamp(place))), true
    end
    local stamp = group.stamp()
    give_ticket(place, viewer, stamp + 0)
    return {stamp, length + 1, length + 1}
  end

  -- A place stays with the browser that signs in or out. Returns whether the viewer got one so.
  function line.inherit(place, guest, viewer)
    local giver = guest ~= viewer and line.rank(place, guest) and guest
      or browsers.leaver(place, guest, entries.is_waiting)
    if not giver or giver == viewer then return false end
    local stamp = stamp_in(places.record(place, giver).text)
    local own = stamp_in(places.record(place, viewer).text)
    if not stamp or (own and own < stamp) then return false end
    line.remove(place, giver)
    line.give_up(place, giver)
    give_ticket(place, viewer, stamp)
    -- Their nodes would bring the later stamp back after a loss.
    if own then changes.note(MOVED_UP, place.room .. '\n' .. viewer .. '\n' .. digits(stamp)) end
    return true
  end

  function line.last_stamp(place)
    return call('ZRANGE', line.key(place), '-1', '-1', 'WITHSCORES')[2]
  end

  -- {stamp, place, length of the line}, or false if the viewer is not in it.
  function line.turn(place, viewer)
    local rank = line.rank(place, viewer)
    if not rank then return false end
    return {digits(call('ZSCORE', line.key(place), viewer) + 0), rank + 1, line.length(place)}
  end

  -- A ticket is no news: whoever has only that may yet be refused for another reason.
  local function take_ticket_back(place, record, stamp)
    local rest = entries.take(record.text, TICKET)
    if not entries.is_waiting(rest) then return end
    local earlier, ticket = entries.take(record.before, TICKET)
    -- One that was given just now stays, since the other holders may be about to let go.
    if ticket then record.text = rest end
    if not entries.is_waiting(earlier) then
      local date = stamp / 1000 < ON_TIME_FROM and math.floor(stamp / 1000) or nil
      events.for_webhooks('viewer.queued', record.viewer, place.room, date)
    end
  end

  -- {place, guest}: the guest was in line before Redis heard that their browser's user has left.
  line.heirs = {}

  table.insert(places.on_record, function(place, record)
    if not (entries.is_waiting(record.text) or entries.is_waiting(record.before)) then return end
    local before = stamp_in(record.before)
    -- A share that was on its way must not bring back a place that has been passed on.
    local is_outdated = not before and not find(record.text, '\n' .. TICKET .. '\t', 1, true)
      and changes.is_unread(GIVEN_UP, place.room .. '\n' .. record.viewer)
    if is_outdated or entries.is_held(record.text) then places.end_wait(record) end
    local stamp = stamp_in(record.text)
    if stamp then
      -- Whichever holder stays longest has the viewer's best place.
      stamp = math.min(stamp, before or stamp)
      record.text = string.gsub(record.text, '\tq%d+', '\tq' .. digits(stamp))
      take_ticket_back(place, record, stamp)
      if entries.has(record.text, 'w') and not entries.has(record.before, 'w') then
        table.insert(line.heirs, {place, record.viewer})
      end
    end
    if stamp == before then return end
    if stamp then
      append_pair(place.pending.queued, digits(stamp), record.viewer)
    else
      table.insert(place.pending.unqueued, record.viewer)
    end
    changes.note(line.CHANGED, place.room)
  end)

  table.insert(places.on_save, function(place, pending)
    call_on_all('ZADD', line.key(place), places.peek(pending, 'queued'))
    call_on_all('ZREM', line.key(place), places.peek(pending, 'unqueued'))
  end)

  timers.handlers[line.CHANGED] = function(room)
    changes.note(line.CHANGED, room)
  end

  rebuild.handlers.line = rebuild.handlers.holds
end)

-- Seats in rooms that have a capacity. Whoever is in the room's set has one.
--
-- A node asks first, so that somebody who is refused leaves no trace. A grant reserves the seat,
-- and the arrival takes it. The arrival is checked again, so that a late one cannot overfill.
--
-- reserved:<room>  sorted set  a viewer who is on their way -> until when, on the group's clock
-- refilled:<room>  string      exists for a while after a refill has added somebody unchecked
--#include features/policies/devices
--#include sync

on_demand(function()
  local GRANTED, FULL, REPLACED, UNKNOWN = 'granted', 'full', 'replaced', 'unknown'

  local function reserved(place)
    return place.base .. 'reserved:' .. place.room
  end

  -- Viewers who have seats may be missing.
  local function is_incomplete()
    return group.is_recovering() or meta.evicted_at > 0
  end

  local function is_reserved(place, viewer)
    return to_number(call('ZSCORE', reserved(place), viewer)) > meta.clock
  end

  local function has_seat(place, viewer)
    return call('ZSCORE', place.set, viewer) or is_reserved(place, viewer)
  end

  -- `place.seats_taken` holds for as long as only this file adds to the room.
  local function take_free_seat(place, capacity)
    if not place.seats_taken then
      local key = reserved(place)
      call('ZREMRANGEBYSCORE', key, '-inf', digits(meta.clock))
      place.seats_taken = call('ZCARD', place.set) + call('ZCARD', key)
        - call('ZINTERCARD', '2', key, place.set)
    end
    if place.seats_taken >= capacity then return false end
    place.seats_taken = place.seats_taken + 1
    return true
  end

  local function grant(place, viewer)
    local lasts = math.max(0, meta.recovering_until - meta.clock) + config.lease
    call('ZADD', reserved(place), digits(meta.clock + lasts), viewer)
    call('PEXPIRE', reserved(place), digits(lasts + config.lease))
    policies.withdraw_removal(place.room, viewer)
    return GRANTED
  end

  -- The browser's guest has signed in. Sockets that they still have are closed.
  local function take_from_guest(place, guest, user)
    local record = places.record(place, guest)
    record.text, record.is_replaced = '', true
    events.for_archiver('signed_in', user, place.room, guest)
    call('ZREM', reserved(place), guest)
    policies.remove(place.room, guest)
  end

  -- An old snapshot may have brought back somebody whose seat has gone to another. A room that is
  -- over its capacity with nobody refilled has only had that lowered.
  local function may_have_ghosts(place, capacity)
    return call('ZCARD', place.set) > capacity
      and call('EXISTS', place.base .. 'refilled:' .. place.room) == 1
  end

  local function find_seat(place, viewer, guest, capacity)
    local is_seated = has_seat(place, viewer)
    if is_incomplete() and (not is_seated or may_have_ghosts(place, capacity)) then
      return UNKNOWN
    end
    if is_seated or take_free_seat(place, capacity) then return grant(place, viewer) end
    if not guest then return FULL end

    local is_passed = has_seat(place, guest)
    if is_passed then take_from_guest(place, guest, viewer) end
    is_passed = is_passed or browsers.succeed(place, guest, viewer)
    places.save(place)
    return is_passed and grant(place, viewer) or FULL
  end

  -- ask  room, viewer; guest: the browser's id, if it gave one; device: only of a user;
  --      resume, by_beat
  local function decide(ask)
    local policy, place = policies.of(ask.room), places.open(ask.room)
    if not policy.changed_at and is_incomplete() then return UNKNOWN end
    if policy.devices and ask.device and devices.is_replaced(place, ask) then return REPLACED end
    if not policy.capacity then return GRANTED end
    return find_seat(place, ask.viewer, ask.guest, policy.capacity)
  end

  local function may_enter(place, viewer)
    local capacity = policies.of(place.room).capacity
    if not capacity or is_reserved(place, viewer) then return true end
    -- A refill brings back those who had seats. One that comes after the others have settled may
    -- find them given away.
    if is_incomplete() and meta.settled_epoch ~= meta.epoch then
      call('SET', place.base .. 'refilled:' .. place.room, '1', 'PX', digits(config.lease))
      return true
    end
    return take_free_seat(place, capacity)
  end

  -- First among the hooks, so that the others see nothing of somebody who is refused.
  table.insert(places.on_record, 1, function(place, record)
    if not (place.is_limited and entries.status(record.text)) then return end
    -- A guest who was covered has the seat of the user who has left their browser.
    if record.stamp or entries.has(record.before, 'c') or may_enter(place, record.viewer) then
      table.insert(place.pending.seated, record.viewer)
    else
      record.text, record.stays = '', nil
      policies.remove(place.room, record.viewer)
    end
  end)

  -- Only now, so that these reservations still count while the others are checked.
  table.insert(places.on_save, function(place, pending)
    call_on_all('ZREM', reserved(place), places.peek(pending, 'seated'))
    place.seats_taken = nil
  end)

  -- request.seats  unused: {room, viewer} of reservations to end; asks: each gets a verdict
  table.insert(sync.steps, function(result)
    if not request.seats then return end
    for _, row in ipairs(request.seats.unused) do
      call('ZREM', reserved(places.open(row[1])), row[2])
    end
    result.verdicts = {}
    for i, ask in ipairs(request.seats.asks) do result.verdicts[i] = decide(ask) end
  end)

  rebuild.handlers.reserved = rebuild.handlers.holds
end)

if request.seats or request.restore_policies then define_the_rest() end
-- Before the batch, whose refill they limit.
for _, row in ipairs(request.restore_policies or NONE) do policies.write(row[1], row[2]) end

-- Seats in rooms that have a capacity. Whoever is in the room's set has one.
--
-- A node asks first, so that somebody who is refused leaves no trace. A grant reserves the seat,
-- and the arrival takes it. The arrival is checked again, so that a late one cannot overfill.
--
-- With a line (line.lua), free seats are kept for the first in it, one each. Whoever has one kept
-- may take it, and a newcomer only if some are left over.
--
-- entry  p  the pass of a host, who enters even if there is no seat
--
-- reserved:<room>  sorted set  a viewer who is on their way -> until when, on the group's clock
-- refilled:<room>  string      exists for a while after a refill has added somebody unchecked
--#include features/policies/devices
--#include features/policies/line
--#include sync

local seating = {}
on_demand(function()
  local GRANTED, FULL, REPLACED, UNKNOWN = 'granted', 'full', 'replaced', 'unknown'
  local CALLED = 'called'  -- granted, to somebody who has waited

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

  -- How many of the first in line may have a seat. `place.seats_taken` holds for as long as only
  -- this file adds to the room. `seats_called` of those are reserved for people still in line.
  local function seats_for_line(place, policy)
    if not place.seats_taken then
      local key = reserved(place)
      call('ZREMRANGEBYSCORE', key, '-inf', digits(meta.clock))
      place.seats_taken = call('ZCARD', place.set) + call('ZCARD', key)
        - call('ZINTERCARD', '2', key, place.set)
      place.seats_called = policy.queue and call('ZINTERCARD', '2', key, line.key(place)) or 0
    end
    local free = policy.capacity - place.seats_taken
    return free > 0 and free + place.seats_called or 0
  end

  local function take_free_seat(place, policy, viewer)
    local seats = seats_for_line(place, policy)
    if seats == 0 then return false end
    local rank = policy.queue and line.rank(place, viewer)
    if policy.queue and (rank or line.length(place)) >= seats then return false end
    place.seats_taken = place.seats_taken + 1
    if rank then place.seats_called = place.seats_called + 1 end
    return true
  end

  local function grant(place, viewer)
    local lasts = math.max(0, meta.recovering_until - meta.clock) + config.lease
    call('ZADD', reserved(place), digits(meta.clock + lasts), viewer)
    call('PEXPIRE', reserved(place), digits(lasts + config.lease))
    policies.withdraw_removal(place.room, viewer)
  end

  -- The browser's guest has signed in. Sockets that they still have are closed.
  local function take_from_guest(place, guest, user)
    local record = places.record(place, guest)
    if entries.is_waiting(record.text) then line.give_up(place, guest) end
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

  -- Whether the browser's last user is a host who was in beyond the capacity.
  local function has_left_no_seat(place, guest)
    local user = browsers.leaver(place, guest, entries.is_held)
    return user and entries.has(places.record(place, user).text, 'p')
      and call('ZCARD', place.set) > (policies.of(place.room).capacity or math.huge)
  end

  -- A seat stays with the browser that signs in or out. Returns whether the viewer got one so.
  local function inherit_seat(place, guest, viewer)
    local is_passed = guest ~= viewer and has_seat(place, guest)
    if is_passed then take_from_guest(place, guest, viewer) end
    is_passed = is_passed
      or not has_left_no_seat(place, guest) and browsers.succeed(place, guest, viewer)
    if is_passed then places.save(place) end
    return is_passed
  end

  local function find_seat(place, ask, policy)
    local viewer, guest, may_wait = ask.viewer, ask.guest, ask.may_wait and policy.queue
    local is_seated = has_seat(place, viewer)
    if is_incomplete() and (not is_seated or may_have_ghosts(place, policy.capacity)) then
      return may_wait and line.turn(place, viewer) or UNKNOWN
    end
    local may_inherit = may_wait and guest and not is_seated
      and (guest == viewer or not has_seat(place, guest))
    if may_inherit and line.inherit(place, guest, viewer) then places.save(place) end

    if is_seated or take_free_seat(place, policy, viewer)
      or (guest and inherit_seat(place, guest, viewer)) then
      grant(place, viewer)
      return may_wait and line.rank(place, viewer) and CALLED or GRANTED
    end
    if may_wait then return line.turn(place, viewer) or line.join(place, viewer) or FULL end
    -- They may have been in a line that is now switched off.
    if ask.may_wait then line.remove(place, viewer) end
    return FULL
  end

  -- ask     room, viewer; guest: the browser's id, if it gave one; device: only of a user;
  --         resume, by_beat, may_wait, is_host
  -- result  a verdict, or as line.turn for somebody who is to wait
  function seating.decide(ask)
    local policy, place = policies.of(ask.room), places.open(ask.room)
    if not policy.changed_at and is_incomplete() then return UNKNOWN end
    if policy.devices and ask.device and devices.is_replaced(place, ask) then return REPLACED end
    if ask.is_host or not policy.capacity then return GRANTED end
    local answer = find_seat(place, ask, policy)
    if policy.devices and ask.device and type(answer) == 'table' then devices.forget(place, ask) end
    return answer
  end

  local function may_enter(place, viewer)
    local policy = policies.of(place.room)
    if not policy.capacity or is_reserved(place, viewer) then return true end
    -- A refill brings back those who had seats. One that comes after the others have settled may
    -- find them given away.
    if is_incomplete() and meta.settled_epoch ~= meta.epoch then
      call('SET', place.base .. 'refilled:' .. place.room, '1', 'PX', digits(config.lease))
      return true
    end
    return take_free_seat(place, policy, viewer)
  end

  -- First among the hooks, so that the others see nothing of somebody who is refused.
  table.insert(places.on_record, 1, function(place, record)
    if not (place.is_limited and entries.status(record.text)) then return end
    -- A guest who was covered has the seat of the user who has left their browser.
    local has_one = record.stamp or entries.has(record.before, 'c')
    if has_one or entries.has(record.text, 'p') or may_enter(place, record.viewer) then
      table.insert(place.pending.seated, record.viewer)
    else
      -- They may have come back through another node meanwhile, and wait there.
      record.text = entries.without(record.text, function(block)
        return not entries.is_waiting(block)
      end)
      record.stays = nil
      policies.remove(place.room, record.viewer)
    end
  end)

  -- Only now, so that these reservations still count while the others are checked.
  table.insert(places.on_save, function(place, pending)
    call_on_all('ZREM', reserved(place), places.peek(pending, 'seated'))
    place.seats_taken = nil
  end)

  -- What a guest would have got by asking a moment later. Out of the line, their node asks again.
  table.insert(sync.steps, function()
    for _, row in ipairs(is_incomplete() and NONE or line.heirs) do
      local place, guest = unpack(row)
      if inherit_seat(place, guest, guest) then
        grant(place, guest)
        line.remove(place, guest)
      else
        line.inherit(place, guest, guest)
      end
      places.save(place)
    end
  end)

  -- request.seats  unused: {room, viewer} of reservations to end; asks: each gets a verdict
  table.insert(sync.steps, function(result)
    if not request.seats then return end
    for _, row in ipairs(request.seats.unused) do
      local is_freed = call('ZREM', reserved(places.open(row[1])), row[2]) == 1
      if is_freed and policies.of(row[1]).queue then changes.note(line.CHANGED, row[1]) end
    end
    result.verdicts = {}
    for i, ask in ipairs(request.seats.asks) do result.verdicts[i] = seating.decide(ask) end
    for _, ask in ipairs(request.seats.asks) do places.save(places.open(ask.room)) end
  end)

  -- `lists` are of viewers. Gives {seats for the first in line, its length, a text that differs
  -- whenever a rank may, and each viewer's rank or -1}.
  changes.readers[line.CHANGED] = function(room, lists)
    local policy, place, ranks = policies.of(room), places.open(room), {}
    for _, viewers in ipairs(lists) do
      for _, viewer in ipairs(viewers) do
        ranks[#ranks + 1] = policy.queue and line.rank(place, viewer) or -1
      end
    end
    if not policy.queue then return {policy.capacity and 0 or line.length(place), 0, '', ranks} end

    local seats, length = seats_for_line(place, policy), line.length(place)
    -- Nothing else would tell of a reservation that ends unused.
    local ends = first_score(reserved(place))
    if ends then timers.set(line.CHANGED .. room, ends - meta.clock, 'LT') end
    return {seats, length, length .. ' ' .. (line.last_stamp(place) or ''), ranks}
  end

  rebuild.handlers.reserved = rebuild.handlers.holds
end)

if request.seats or request.restore_policies then define_the_rest() end
-- Before the batch, whose refill they limit.
for _, row in ipairs(request.restore_policies or NONE) do policies.write(row[1], row[2]) end

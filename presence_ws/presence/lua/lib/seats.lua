-- Seats in rooms that have a capacity. A viewer has one while in the room's set, whatever holds them.
--
-- A node asks first, so that somebody who is refused leaves no trace. A grant reserves the seat, and
-- the join takes it. The join is checked again in its own step, so that a late one cannot overfill.
--
-- Both of these are scored by when the entry ends, on the shard's clock:
--
-- reserved:<room>  sorted set  a viewer whose join is on its way; or PASSING and a guest, whose seat
--                              goes to the user of that browser once its sockets have closed
-- kept:<room>      sorted set  viewers who left around an outage, and may have been unable to come
--                              back. That may be more than had seats, so they bar only newcomers.
--
-- refilled:<room>  string  exists for a while after a refill has added somebody unchecked
--#include devices
--#include holds

local seats = modules.define(function(seats)
  local PASSING = '\n'  -- No viewer's id has this.
  local GRANTED, FULL, REPLACED, UNKNOWN, WAIT = 'granted', 'full', 'replaced', 'unknown', 'wait'
  local counted = {}  -- room -> its seats, for as long as only this module changes the room

  local function reserved(room)
    return base .. 'reserved:' .. room
  end

  local function kept(room)
    return base .. 'kept:' .. room
  end

  -- Viewers who have seats may be missing.
  local function is_incomplete()
    return meta.recovering_until > meta.clock or meta.evicted_at > 0
  end

  -- Those in `key` who are not in the room.
  local function count_absent(room, key)
    call('ZREMRANGEBYSCORE', key, '-inf', digits(meta.clock))
    return call('ZCARD', key) - call('ZINTERCARD', '2', key, base .. 'room:' .. room)
  end

  local function seats_of(room)
    counted[room] = counted[room] or {
      taken = call('ZCARD', base .. 'room:' .. room) + count_absent(room, reserved(room)),
      kept = count_absent(room, kept(room)),
    }
    return counted[room]
  end

  local function lists(key, name)
    return to_number(call('ZSCORE', key, name)) > meta.clock
  end

  local function has_seat(room, viewer)
    return rooms.contains(room, viewer) or lists(reserved(room), viewer)
  end

  local function add_for_a_lease(key, name)
    local ends = math.max(meta.clock, meta.recovering_until) + config.lease
    call('ZADD', key, digits(ends), name)
    call('PEXPIRE', key, digits(ends - meta.clock + config.lease))
  end

  local function cancel(room, ...)
    if call('ZREM', reserved(room), ...) > 0 then counted[room] = nil end
  end

  -- Counts one more seat as taken, if one is free for the viewer. The caller must then reserve it.
  local function take_free_seat(room, viewer, guest, capacity)
    local seats_now = seats_of(room)
    if seats_now.taken >= capacity then return false end
    if seats_now.kept > 0 and call('ZREM', kept(room), viewer, guest or viewer) > 0 then
      counted[room] = nil
      return true
    end
    if seats_now.taken + seats_now.kept >= capacity then return false end
    seats_now.taken = seats_now.taken + 1
    return true
  end

  local function grant(room, viewer)
    add_for_a_lease(reserved(room), viewer)
    removals.withdraw(room, viewer)
    return GRANTED
  end

  local function has_sockets(room, viewer)
    if not rooms.contains(room, viewer) then return false end
    local pair = room .. '\n' .. viewer
    local holders = 1 + to_number(call('HGET', base .. 'extra', pair))
    for _, kind in ipairs({TIMER.GRACE_ENDS, TIMER.HEARTBEAT_ENDS}) do
      if timers.exists(kind .. ROOM_SIDE .. pair) then holders = holders - 1 end
    end
    return holders > 0
  end

  local function pass_seat(room, from, to)
    holds.replace(ROOM_SIDE .. room .. '\n' .. from)
    cancel(room, from, PASSING .. from)
    counted[room] = nil
    return grant(room, to)
  end

  -- The browser's guest has signed in.
  local function take_from_guest(room, guest, user)
    if not has_sockets(room, guest) then
      figures.signed_in(room, guest, user)
      return pass_seat(room, guest, user)
    end
    if not lists(reserved(room), PASSING .. guest) then
      add_for_a_lease(reserved(room), PASSING .. guest)
      removals.post(room, guest)
      counted[room] = nil
    end
    return WAIT
  end

  -- The browser's user has signed out, or changed account (see sign_in.lua).
  local function take_from_user(room, guest, viewer)
    local user = call('HGET', base .. 'browsers', room .. '\n' .. guest)
    if not (user and has_seat(room, user)) then return FULL end
    if has_sockets(room, user) or holds.is_beating(ROOM_SIDE .. room .. '\n' .. user) then
      return FULL
    end
    return pass_seat(room, user, viewer)
  end

  -- An old snapshot may have brought back somebody whose seat has gone to another. A room that is
  -- over its capacity with nobody refilled has only had that lowered.
  local function may_have_ghosts(room, capacity)
    return call('ZCARD', base .. 'room:' .. room) > capacity
      and call('EXISTS', base .. 'refilled:' .. room) == 1
  end

  local function find_seat(room, viewer, guest, capacity)
    local is_passing = guest and lists(reserved(room), PASSING .. guest)
    if is_passing and viewer == guest then return FULL end
    local is_seated = has_seat(room, viewer)
    if is_incomplete() and (not is_seated or may_have_ghosts(room, capacity)) then return UNKNOWN end
    if is_seated or (not is_passing and take_free_seat(room, viewer, guest, capacity)) then
      return grant(room, viewer)
    end
    if not guest then return FULL end
    if is_passing or has_seat(room, guest) then return take_from_guest(room, guest, viewer) end
    return take_from_user(room, guest, viewer)
  end

  -- ask  room, viewer; guest: the browser's id, if it gave one; device: only of a user;
  --      resume, by_beat
  local function decide(ask)
    local policy = policies.of(ask.room)
    if not policy.changed_at and is_incomplete() then return UNKNOWN end
    if policy.devices and ask.device and devices.is_replaced(ask) then return REPLACED end
    if not policy.capacity then return GRANTED end
    return find_seat(ask.room, ask.viewer, ask.guest, policy.capacity)
  end

  local function may_join(room, viewer)
    local capacity = policies.of(room).capacity
    if not capacity or has_seat(room, viewer) then return true end
    -- A refill brings back those who had seats. One that comes after the others have settled may
    -- find them given away.
    if is_incomplete() and meta.settled_epoch ~= meta.epoch then
      call('SET', base .. 'refilled:' .. room, '1', 'PX', digits(config.lease))
      return true
    end
    if not take_free_seat(room, viewer, nil, capacity) then return false end
    add_for_a_lease(reserved(room), viewer)
    return true
  end

  local function drop_from_batch(batch, refused)
    for i, hold in ipairs(batch.holds or {}) do
      if refused[hold] then batch.weights[i] = '0' end
    end
    local beats = {}
    for _, beat in ipairs(batch.beats or {}) do
      if not refused[beat[1]] then beats[#beats + 1] = beat end
    end
    batch.beats = beats
  end

  -- Runs before a batch is applied. `joins` are its holds that may add somebody to such a room.
  function seats.take(batch, joins)
    local refused = {}
    for _, hold in ipairs(joins) do
      local room, viewer = split(hold, 2)
      if not may_join(room, viewer) then
        refused[hold] = true
        removals.post(room, viewer)
      end
    end
    -- Only now, so that these still count while the others are checked.
    for _, hold in ipairs(joins) do
      local room, viewer = split(hold, 2)
      cancel(room, viewer)
      call('ZREM', kept(room), viewer)
    end
    if next(refused) then drop_from_batch(batch, refused) end
    counted = {}
  end

  -- Returns a verdict for each ask. All of it does no harm if it comes twice.
  --
  -- work  unused, kept: {room, viewer} of reservations to end, and of seats to keep; asks
  function seats.serve(work)
    for _, row in ipairs(work.unused) do cancel(row[1], row[2]) end
    for _, row in ipairs(work.kept) do add_for_a_lease(kept(row[1]), row[2]) end
    local verdicts = {}
    for i, ask in ipairs(work.asks) do verdicts[i] = decide(ask) end
    return verdicts
  end
end)

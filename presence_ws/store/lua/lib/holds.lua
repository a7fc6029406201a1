-- Holds: what keeps a viewer present, and for how long.
--
-- Each viewer in a room is held twice: on the room side, in the room's shard (rooms.lua), and on
-- the viewer side, in the viewer's shard (viewers.lua). A hold's name is a letter for its side, the
-- room, a newline and the viewer. Its holder is a node's lease, the grace period, or heartbeats.
-- The last two are timers, so they end by themselves.
--
-- lease:<lease>  hash  hold -> weight (room side: sockets; viewer side: see viewers.lua)
--#include rooms
--#include viewers

local holds = {}
do
  local ROOM_SIDE = 'r'  -- the viewer side is 'v'
  local GRACE, HEARTBEATS = TIMER.GRACE_ENDS, TIMER.HEARTBEAT_ENDS

  local function parse(hold)
    local room, viewer = split(string.sub(hold, 2))
    return string.sub(hold, 1, 1) == ROOM_SIDE and rooms or viewers, room, viewer
  end

  local function remove(holder, hold)
    local side, room, viewer = parse(hold)
    side.remove(room, viewer, holder)
  end

  -- Keep a hold by a timer, for `delay`. True if this begins the viewer's presence on that side.
  local function hold_for(holder, hold, weight, delay)
    local side, room, viewer = parse(hold)
    if timers.set(holder .. hold, delay, 'GT') then
      return not side.add(room, viewer, holder, weight)
    end
    -- If an online tab closes and then an away one, the viewer stays online for the grace period.
    if holder ~= GRACE or viewers.is_online(weight) then
      side.update(room, viewer, holder, weight)
    end
    return false
  end

  local function drop(holder, hold)
    if timers.cancel(holder .. hold) then remove(holder, hold) end
  end

  local function change_weight(lease, hold, before, weight, at_once)
    local side, room, viewer = parse(hold)
    if side == rooms then rooms.connect(room, weight - before) end
    if weight == 0 then
      local expired = not at_once and timers.exists(TIMER.NO_GRACE .. hold)
      if not at_once and not expired then hold_for(GRACE, hold, before, config.grace) end
      side.remove(room, viewer, lease)
      if expired and timers.exists(TIMER.REPLACED .. hold) then side.forget(room, viewer) end
      return
    end
    if before > 0 then
      -- The only online tab has closed, and away ones remain. It may be a reload, so the viewer
      -- stays online through the grace period.
      local opened = side == viewers and viewers.sockets(weight) - viewers.sockets(before) or 0
      if opened < 0 and viewers.is_online(before) and not viewers.is_online(weight) then
        hold_for(GRACE, hold, before, config.grace)
      end
      side.update(room, viewer, lease, weight)
      if opened > 0 then drop(GRACE, hold) end
    elseif side.add(room, viewer, lease, weight) then
      -- They are back within the grace period, whose hold would keep their old status.
      drop(GRACE, hold)
    end
  end

  -- Set the weights of some of a lease's holds. No name may repeat. A zero or missing weight
  -- releases the hold, which starts its grace period unless `at_once`.
  function holds.set(lease, names, weights, at_once)
    if #names == 0 then return end
    local key, kept, released = base .. 'lease:' .. lease, {}, {}
    local stored = call('HMGET', key, unpack(names))
    for i, hold in ipairs(names) do
      local before, weight = tonumber(stored[i]) or 0, tonumber(weights[i]) or 0
      if weight ~= before then
        change_weight(lease, hold, before, weight, at_once)
        if weight == 0 then
          released[#released + 1] = hold
        else
          kept[#kept + 1] = hold
          kept[#kept + 1] = weights[i]
        end
      end
    end
    if #kept > 0 then call('HSET', key, unpack(kept)) end
    if #released > 0 then call('HDEL', key, unpack(released)) end
  end

  -- Weight zero is a goodbye. `address` is false unless the beat may count as a page view.
  function holds.beat(hold, weight, lasts, address)
    local side, room = parse(hold)
    if weight == 0 then
      timers.set(HEARTBEATS .. hold, config.grace, 'XX', 'LT')
    elseif hold_for(HEARTBEATS, hold, weight, lasts) then
      if address and side == rooms then figures.viewed(room, 1, address) end
    elseif side == viewers then
      drop(GRACE, hold)
    end
  end

  -- End the hold's grace period and heartbeats now. If a socket is about to release it, that will
  -- get no grace period either.
  function holds.expire_now(hold)
    drop(GRACE, hold)
    drop(HEARTBEATS, hold)
    timers.set(TIMER.NO_GRACE .. hold, 2 * config.renewal)
  end

  -- The hold's viewer has come back under another id, and must not count as a second person.
  -- With `still_closing`, a socket that has yet to release the hold is taken to be the old one.
  function holds.replace(hold, still_closing)
    local side, room, viewer = parse(hold)
    local present = side.contains(room, viewer)
    if present then
      drop(GRACE, hold)
      drop(HEARTBEATS, hold)
      present = side.contains(room, viewer)
    end
    if present and still_closing then
      timers.set(TIMER.NO_GRACE .. hold, 2 * config.renewal)
      timers.set(TIMER.REPLACED .. hold, 2 * config.renewal)
    end
    if still_closing or not present then side.forget(room, viewer) end
  end

  timers.handlers[GRACE] = function(hold) remove(GRACE, hold) end
  timers.handlers[HEARTBEATS] = function(hold) remove(HEARTBEATS, hold) end
  timers.handlers[TIMER.NO_GRACE] = function() end
  timers.handlers[TIMER.REPLACED] = function() end
end

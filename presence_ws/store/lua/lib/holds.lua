-- Holds: who keeps a viewer present, and for how long. Both sides of the ledger go through here.
--
-- A hold is named 'r' or 'v' (its side), the room, a newline and the viewer. Its holder is a lease,
-- 'g' (the grace period) or 'b' (heartbeats). The last two live in the shard's deadlines.
--
-- lease:<lease>  hash  hold -> weight (room side: sockets; viewer side: see viewers.lua)
--#include rooms
--#include viewers

local holds = {}
do
  local function parse(hold)
    local room, viewer = split(string.sub(hold, 2))
    return string.sub(hold, 1, 1) == 'r' and rooms or viewers, room, viewer
  end

  local function remove(holder, hold)
    local side, room, viewer = parse(hold)
    side.remove(room, viewer, holder)
  end

  -- True if this begins the viewer's presence on that side.
  local function hold_for(holder, hold, weight, delay)
    local side, room, viewer = parse(hold)
    if shard.schedule(holder .. hold, delay, 'GT') then
      return not side.add(room, viewer, holder, weight)
    end
    -- Of tabs that close one after another, the best status waits out the grace period.
    if holder ~= 'g' or viewers.is_online(weight) then side.update(room, viewer, holder, weight) end
    return false
  end

  local function drop(holder, hold)
    if shard.cancel(holder .. hold) then remove(holder, hold) end
  end

  local function reweigh(lease, hold, before, weight, at_once)
    local side, room, viewer = parse(hold)
    if side == rooms then rooms.connect(room, weight - before) end
    if weight == 0 then
      if not at_once and not call('ZSCORE', base .. 'deadlines', 'h' .. hold) then
        hold_for('g', hold, before, config.grace)
      end
      side.remove(room, viewer, lease)
      return
    end
    if before > 0 then
      -- Reloading the tab in front must not leave the viewer as away as the tabs behind it.
      local opened = side == viewers and viewers.sockets(weight) - viewers.sockets(before) or 0
      if opened < 0 and viewers.is_online(before) and not viewers.is_online(weight) then
        hold_for('g', hold, before, config.grace)
      end
      side.update(room, viewer, lease, weight)
      if opened > 0 then drop('g', hold) end
    elseif side.add(room, viewer, lease, weight) then
      -- The closed tab's status must not outlast the reload.
      drop('g', hold)
    end
  end

  -- Give a lease's holds, each named once, these weights. One with none is released, into the grace
  -- period unless `at_once`.
  function holds.set(lease, names, weights, at_once)
    if #names == 0 then return end
    local key, kept, released = base .. 'lease:' .. lease, {}, {}
    local stored = call('HMGET', key, unpack(names))
    for i, hold in ipairs(names) do
      local before, weight = tonumber(stored[i]) or 0, tonumber(weights[i]) or 0
      if weight ~= before then
        reweigh(lease, hold, before, weight, at_once)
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
      shard.schedule('b' .. hold, config.grace, 'XX', 'LT')
    elseif hold_for('b', hold, weight, lasts) then
      if address and side == rooms then figures.viewed(room, 1, address) end
    elseif side == viewers then
      drop('g', hold)
    end
  end

  -- End the hold's waits now, and give no grace to a socket of its that is about to close.
  function holds.hurry(hold)
    drop('g', hold)
    drop('b', hold)
    shard.schedule('h' .. hold, 2 * config.renewal)
  end

  function shard.chores.g(hold) remove('g', hold) end
  function shard.chores.b(hold) remove('b', hold) end
  function shard.chores.h() end
end

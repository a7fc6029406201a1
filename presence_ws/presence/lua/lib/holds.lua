-- Holds: what keeps a viewer present, and for how long.
--
-- Each viewer in a room is held twice: on the room side, in the room's shard (rooms.lua), and on
-- the viewer side, in the viewer's shard (viewers.lua). A hold's name is a letter for its side, the
-- room, a newline and the viewer. Its holder is a node's lease, the grace period, or heartbeats.
-- The last two are timers, so they end by themselves. A viewer who is online in no room has only a
-- viewer side, whose room is ''.
--
-- lease:<lease>  hash  hold -> weight (room side: sockets; viewer side: see viewers.lua)
--#include members
--#include rooms
--#include tabs
--#include viewers

local holds = modules.define(function(holds)
  local GRACE, HEARTBEATS = TIMER.GRACE_ENDS, TIMER.HEARTBEAT_ENDS

  local function side_of(hold)
    return sub(hold, 1, 1) == ROOM_SIDE and rooms or viewers
  end

  -- The room side's holds, and the viewer side's.
  local function by_side(names)
    local of_rooms, of_viewers = {}, {}
    for i = 1, #names do
      local list = sub(names[i], 1, 1) == ROOM_SIDE and of_rooms or of_viewers
      list[#list + 1] = names[i]
    end
    return of_rooms, of_viewers
  end

  -- Returns the holds whose viewer was present on that side already.
  local function add(holder, names, weight_of)
    local repeated, of_rooms, of_viewers = {}, by_side(names)
    if config.member_rooms then members.expect_changes(of_rooms) end
    if #of_rooms > 0 then rooms.add(of_rooms, repeated) end
    if #of_viewers > 0 then viewers.add(holder, of_viewers, weight_of, repeated) end
    return repeated
  end

  function holds.remove(holder, names)
    if #names == 0 then return end
    local of_rooms, of_viewers = by_side(names)
    if config.member_rooms then members.expect_changes(of_rooms) end
    if #of_rooms > 0 then rooms.remove(of_rooms) end
    if #of_viewers > 0 then viewers.remove(holder, of_viewers) end
  end

  -- The viewer side keeps a status for each holder. The room side does so only for members.
  local function set_status(holder, hold, weight)
    if side_of(hold) == viewers then
      viewers.update(holder, hold, weight)
    elseif config.member_rooms then
      members.update(holder, hold, weight)
    end
  end

  local function start_grace(hold, weight)
    if timers.set(GRACE .. hold, config.grace, 'GT') then
      add(GRACE, {hold}, {[hold] = weight})
      if side_of(hold) == rooms then set_status(GRACE, hold, weight) end
    elseif viewers.is_online(weight) then
      -- If an online tab closes and then an away one, the viewer stays online for the grace period.
      set_status(GRACE, hold, weight)
    end
  end

  -- End those of the holds that this timer keeps.
  local function drop(holder, names)
    holds.remove(holder, timers.cancel_all(holder, names))
  end

  local function drop_heartbeats(hold)
    drop(HEARTBEATS, {hold})
    tabs.forget(hold)
  end

  -- A viewer-side hold or a member has gained or lost a socket, or one has changed its status.
  function holds.change_weight(lease, hold, before, weight)
    local opened = viewers.sockets(weight) - viewers.sockets(before)
    -- The only online tab has closed, and away ones remain. It may be a reload, so the viewer
    -- stays online through the grace period.
    if opened < 0 and viewers.is_online(before) and not viewers.is_online(weight) then
      start_grace(hold, before)
    end
    set_status(lease, hold, weight)
    if opened > 0 then drop(GRACE, {hold}) end
  end

  -- The grace period takes the lease's place. The room side keeps only the number of holders, so
  -- nothing changes there, unless the hold is in its grace period already.
  local function release(lease, names, weight_of)
    local expired, graced = timers.partition(TIMER.NO_GRACE, names)
    local prolonged, handed_over = timers.partition(GRACE, graced)

    timers.start(GRACE, handed_over, config.grace)
    local _, of_viewers = by_side(handed_over)
    viewers.hand_over(lease, GRACE, of_viewers, weight_of)

    for _, hold in ipairs(prolonged) do start_grace(hold, weight_of[hold]) end
    holds.remove(lease, prolonged)

    holds.remove(lease, expired)
    for _, hold in ipairs(expired) do
      if timers.exists(TIMER.REPLACED .. hold) then side_of(hold).forget(split(hold, 2)) end
    end
  end

  -- Set the weights of some of a lease's holds. No name may repeat. A zero or missing weight
  -- releases the hold, which starts its grace period unless `at_once`.
  function holds.set(lease, names, weights, at_once)
    if #names == 0 then return end
    local key, kept = base .. 'lease:' .. lease, {}
    local taken, changed, released = {}, {}, {}
    local weight_of = {}  -- for a released hold, the last that it had
    local stored = call('HMGET', key, unpack(names))
    for i = 1, #names do
      local hold, before, weight = names[i], to_number(stored[i]), to_number(weights[i])
      if weight ~= before then
        local side = side_of(hold)
        if side == rooms then rooms.connect(hold, weight - before) end
        if weight > 0 then append_pair(kept, hold, weights[i]) end
        if weight == 0 then
          released[#released + 1], weight_of[hold] = hold, before
        elseif before == 0 then
          taken[#taken + 1], weight_of[hold] = hold, weight
        elseif side == viewers then
          changed[#changed + 1] = {hold, before, weight}
        end
      end
    end
    note_hash_growth(key, call_on_all('HSET', key, kept))
    call_on_all('HDEL', key, released)

    -- New holds go first, so that a viewer who opens a tab and so hides another is never away.
    local repeated = add(lease, taken, weight_of)
    for _, change in ipairs(changed) do holds.change_weight(lease, unpack(change)) end
    -- They may be back within the grace period, whose hold would keep their old status.
    drop(GRACE, repeated)
    if at_once then
      holds.remove(lease, released)
    elseif #released > 0 then
      release(lease, released, weight_of)
    end
  end

  -- The hold lasts for the grace period, or for as long as other tabs' beats keep it.
  local function say_goodbye(hold, lasts, tab)
    local own_weight, weight, remains = tabs.goodbye(hold, tab, lasts)
    timers.set(HEARTBEATS .. hold, math.max(config.grace, remains), 'XX', 'LT')
    if weight > 0 and own_weight > weight and timers.exists(HEARTBEATS .. hold) then
      start_grace(hold, own_weight)
      set_status(HEARTBEATS, hold, weight)
    end
  end

  local function no_beats()
    return {names = {}, weight_of = {}, lasts_of = {}, address_of = {}}
  end

  -- Beats of different holds, none of them a goodbye.
  local function apply_beats(beats)
    if #beats.names == 0 then return end
    local weight_of, was_present, with_status = beats.weight_of, {}, {}
    local prolonged, taken = timers.partition(HEARTBEATS, beats.names)
    timers.prolong(HEARTBEATS, beats.names, beats.lasts_of)

    for _, hold in ipairs(add(HEARTBEATS, taken, weight_of)) do was_present[hold] = true end
    for _, hold in ipairs(taken) do
      if side_of(hold) == rooms then
        set_status(HEARTBEATS, hold, weight_of[hold])
        local address = not was_present[hold] and beats.address_of[hold]
        if address then figures.viewed(split(hold, 2), 1, address) end
      elseif was_present[hold] then
        with_status[#with_status + 1] = hold
      end
    end
    for _, hold in ipairs(prolonged) do
      set_status(HEARTBEATS, hold, weight_of[hold])
      if side_of(hold) == viewers then with_status[#with_status + 1] = hold end
    end
    -- A hold in its grace period would keep the viewer's old status.
    drop(GRACE, with_status)
  end

  -- Each row is {hold, weight, milliseconds that it lasts, address, tab}. Weight zero is a goodbye.
  -- The address is false unless the beat may count as a page view. One hold's rows apply in order.
  function holds.beat(rows)
    local beats = no_beats()
    for _, row in ipairs(rows) do
      local hold, weight, lasts, address, tab = unpack(row)
      if beats.weight_of[hold] or weight == 0 then
        apply_beats(beats)
        beats = no_beats()
      end
      if weight == 0 then
        say_goodbye(hold, lasts, tab)
      else
        if tab then weight = tabs.beat(hold, tab, weight, lasts) end
        if weight then
          beats.names[#beats.names + 1] = hold
          beats.weight_of[hold], beats.lasts_of[hold] = weight, lasts
          beats.address_of[hold] = address
        end
      end
    end
    apply_beats(beats)
  end

  -- Whether heartbeats keep the hold, and have not all said goodbye.
  function holds.is_beating(hold)
    return to_number(timers.exists(HEARTBEATS .. hold)) > meta.clock + config.grace
  end

  -- End the hold's grace period and heartbeats now. If a socket is about to release it, that will
  -- get no grace period either.
  function holds.expire_now(hold)
    drop(GRACE, {hold})
    drop_heartbeats(hold)
    timers.set(TIMER.NO_GRACE .. hold, 2 * config.renewal)
  end

  -- The hold's viewer has come back under another id, and must not count as a second person.
  -- With `still_closing`, a socket that has yet to release the hold is taken to be the old one.
  function holds.replace(hold, still_closing)
    local side, room, viewer = side_of(hold), split(hold, 2)
    local present = side.contains(room, viewer)
    if present then
      drop(GRACE, {hold})
      drop_heartbeats(hold)
      present = side.contains(room, viewer)
    end
    if present and still_closing then
      timers.set(TIMER.NO_GRACE .. hold, 2 * config.renewal)
      timers.set(TIMER.REPLACED .. hold, 2 * config.renewal)
    end
    if still_closing or not present then side.forget(room, viewer) end
  end
end)

timers.list_handlers[TIMER.GRACE_ENDS] = function(kind, names) holds.remove(kind, names) end
timers.list_handlers[TIMER.HEARTBEAT_ENDS] = timers.list_handlers[TIMER.GRACE_ENDS]

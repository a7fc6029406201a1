-- The room side of holds. A viewer enters a room with their first hold and leaves with the last.
--
-- room:<room>      sorted set  viewer -> stamp of arrival
-- departed:<room>  sorted set  viewer -> time of leaving, for an hour or until they return
-- extra            hash        room \n viewer -> holds beyond the first
-- connections      hash        room -> sockets
-- rooms            sorted set  room -> minus its count, so that the busiest come first
--#include timers
--#include figures

local rooms = {}
do
  local RECENT, DEPARTED_KEPT, TRIM = 300000, 3600000, 1000
  local states, order = {}, {}

  local function state_of(room)
    local state = states[room]
    if not state then
      state = {connections = 0}
      states[room], order[#order + 1] = state, room
    end
    return state
  end

  -- Called just after the room's set grew or shrank by one.
  local function recount(room, change)
    local state = state_of(room)
    if not state.count then
      state.count = call('ZCARD', base .. 'room:' .. room) - change
      state.before = state.count
      if state.before == 0 then shard.emit('room.occupied', nil, room) end
      shard.touch(room)
    end
    state.count = state.count + change
    return state
  end

  -- True if the viewer was there already.
  function rooms.add(room, viewer)
    local stamp = shard.stamp()
    if call('ZADD', base .. 'room:' .. room, 'NX', stamp, viewer) == 0 then
      call('HINCRBY', base .. 'extra', room .. '\n' .. viewer, '1')
      return true
    end
    shard.remove_at_commit(base .. 'departed:' .. room, viewer)
    recount(room, 1)
    shard.emit('viewer.joined', viewer, room)
    figures.entered(room, viewer)
    return false
  end

  -- A hold's weight changed. On this side only rooms.connect cares.
  function rooms.update() end

  function rooms.remove(room, viewer)
    local pair = room .. '\n' .. viewer
    local extra = call('HGET', base .. 'extra', pair)
    if extra == '1' then
      call('HDEL', base .. 'extra', pair)
    elseif extra then
      call('HINCRBY', base .. 'extra', pair, '-1')
    elseif call('ZREM', base .. 'room:' .. room, viewer) == 1 then
      shard.add_member(base .. 'departed:' .. room, digits(now), viewer)
      recount(room, -1).departures = true
      shard.emit('viewer.left', viewer, room)
      figures.left(room, viewer)
    end
  end

  function rooms.contains(room, viewer)
    return call('ZSCORE', base .. 'room:' .. room, viewer)
  end

  -- The viewer goes on under another id, so this one is no part of `recent` or `total`.
  function rooms.forget(room, viewer)
    shard.remove_at_commit(base .. 'departed:' .. room, viewer)
    records.collect(records.open(room), 'replaced', viewer)
    shard.touch(room)
  end

  -- The viewer left at that time, and Redis never had them.
  function rooms.note_departure(room, viewer, at)
    if rooms.contains(room, viewer) then return end
    call('ZADD', base .. 'departed:' .. room, 'GT', digits(at), viewer)
    state_of(room).departures = true
    shard.touch(room)
  end

  function rooms.connect(room, sockets)
    local state = state_of(room)
    state.connections = state.connections + sockets
    meta.connections = meta.connections + sockets
  end

  -- What a count message shows: {room, count, recent, total, counters}.
  function rooms.read(room)
    local count = call('ZCARD', base .. 'room:' .. room)
    local departed = call('ZCOUNT', base .. 'departed:' .. room, '(' .. digits(now - RECENT), '+inf')
    return {room, count, count + departed, figures.read(room, count)}
  end

  local function first_departure(key, after)
    return tonumber(call('ZRANGE', key, after, '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2])
  end

  function rooms.set_departure_timers(room)
    timers.set(TIMER.RECENT_AGES .. room, RECENT, 'NX')
    timers.set(TIMER.TRIM_DEPARTED .. room, DEPARTED_KEPT, 'NX')
  end

  -- `recent` falls as departures age, with nobody coming or going, and viewers must be told.
  timers.handlers[TIMER.RECENT_AGES] = function(room)
    local oldest = first_departure(base .. 'departed:' .. room, '(' .. digits(now - RECENT))
    if oldest then
      timers.set(TIMER.RECENT_AGES .. room, math.max(1000, oldest + RECENT - now))
    end
    shard.touch(room)
    return 2
  end

  timers.handlers[TIMER.TRIM_DEPARTED] = function(room)
    local key = base .. 'departed:' .. room
    local old = math.min(TRIM, call('ZCOUNT', key, '-inf', digits(now - DEPARTED_KEPT)))
    if old > 0 then call('ZREMRANGEBYRANK', key, '0', digits(old - 1)) end
    local oldest = first_departure(key, '-inf')
    if oldest then
      local delay = old == TRIM and 0 or math.max(60000, oldest + DEPARTED_KEPT - now)
      timers.set(TIMER.TRIM_DEPARTED .. room, delay)
    end
    return 1 + old / 10
  end

  table.insert(shard.before_commit, function()
    for _, room in ipairs(order) do
      local state = states[room]
      if state.connections ~= 0
        and call('HINCRBY', base .. 'connections', room, digits(state.connections)) <= 0 then
        call('HDEL', base .. 'connections', room)
      end
      if state.count == 0 then
        call('ZREM', base .. 'rooms', room)
        shard.emit('room.vacated', nil, room)
      elseif state.count then
        call('ZADD', base .. 'rooms', digits(-state.count), room)
      end
      if state.departures then rooms.set_departure_timers(room) end
      if state.count then figures.recounted(room, state.before, state.count) end
    end
  end)
end

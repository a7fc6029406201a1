-- The room side of holds. A viewer enters a room with their first hold and leaves with the last.
--
-- room:<room>      sorted set  viewer -> stamp of arrival
-- departed:<room>  sorted set  viewer -> time of leaving, for an hour or until they return
-- extra            hash        room \n viewer -> holds beyond the first
-- connections      hash        room -> sockets
-- rooms            sorted set  room -> minus its count, so that the busiest come first
--#include timers
--#include figures

local ROOM_SIDE = 'r'  -- the first letter of these holds' names

local rooms = modules.define(function(rooms)
  local RECENT, DEPARTED_KEPT, TRIM = 300000, 3600000, 1000
  local recent_since = '(' .. digits(now - RECENT)
  local states, order = {}, {}

  local function state_of(room)
    local state = states[room]
    if not state then
      state = {connections = 0, before = false, count = false, departures = false}
      states[room], order[#order + 1] = state, room
    end
    return state
  end

  -- Called just after the room's set grew or shrank.
  local function recount(room, change)
    local state = state_of(room)
    if not state.count then
      state.count = call('ZCARD', base .. 'room:' .. room) - change
      state.before = state.count
      if state.before == 0 then shard.emit_for_webhooks('room.occupied', nil, room) end
      shard.touch(room)
    end
    state.count = state.count + change
    return state
  end

  -- The rooms that the holds name, and each one's viewers.
  local function by_room(holds)
    local names, viewers_of = {}, {}
    for i = 1, #holds do
      local room, viewer = split(holds[i], 2)
      local viewers = viewers_of[room]
      if viewers then
        viewers[#viewers + 1] = viewer
      else
        viewers_of[room], names[#names + 1] = {viewer}, room
      end
    end
    return names, viewers_of
  end

  local function note_arrivals(room, viewers)
    call_on_all('ZREM', base .. 'departed:' .. room, viewers)
    recount(room, #viewers)
    for i = 1, #viewers do shard.emit('viewer.joined', viewers[i], room) end
    figures.entered(room, viewers)
  end

  local function note_departures(room, viewers)
    local rows, left_at = {}, digits(now)
    for i = 1, #viewers do
      append_pair(rows, left_at, viewers[i])
      shard.emit('viewer.left', viewers[i], room)
    end
    call_on_all('ZADD', base .. 'departed:' .. room, rows)
    figures.left(room, viewers)
  end

  -- Appends to `repeated` each hold whose viewer was in the room already.
  function rooms.add(holds, repeated)
    local names, viewers_of = by_room(holds)
    for _, room in ipairs(names) do
      local viewers, arrived = viewers_of[room], {}
      local was_there = shard.add_stamped(base .. 'room:' .. room, viewers)
      for i = 1, #viewers do
        if was_there[i] then
          local pair = room .. '\n' .. viewers[i]
          call('HINCRBY', base .. 'extra', pair, '1')
          repeated[#repeated + 1] = ROOM_SIDE .. pair
        else
          arrived[#arrived + 1] = viewers[i]
        end
      end
      if #arrived > 0 then note_arrivals(room, arrived) end
    end
  end

  -- Take away one extra hold where there is one. Returns the others, each its viewer's last.
  local function remove_extras(holds)
    local fields, last = {}, {}
    for i = 1, #holds do fields[i] = sub(holds[i], 2) end
    local extras = call_on_all('HMGET', base .. 'extra', fields)
    for i = 1, #holds do
      if not extras[i] then
        last[#last + 1] = holds[i]
      elseif extras[i] == '1' then
        call('HDEL', base .. 'extra', fields[i])
      else
        call('HINCRBY', base .. 'extra', fields[i], '-1')
      end
    end
    return last
  end

  function rooms.remove(holds)
    local names, viewers_of = by_room(remove_extras(holds))
    for _, room in ipairs(names) do
      -- Fewer than were named only if Redis has evicted the room (see eviction.lua).
      local removed = call_on_all('ZREM', base .. 'room:' .. room, viewers_of[room])
      if removed > 0 then
        recount(room, -removed).departures = true
        note_departures(room, viewers_of[room])
      end
    end
  end

  function rooms.contains(room, viewer)
    return call('ZSCORE', base .. 'room:' .. room, viewer)
  end

  -- The viewer goes on under another id, so this one is no part of `recent` or `total`.
  function rooms.forget(room, viewer)
    call('ZREM', base .. 'departed:' .. room, viewer)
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

  function rooms.connect(hold, sockets)
    local state = state_of(sub(hold, 2, find(hold, '\n', 1, true) - 1))
    state.connections = state.connections + sockets
    meta.connections = meta.connections + sockets
  end

  -- What a count message shows: {room, count, recent, total, counters}.
  function rooms.read(room)
    local count = states[room] and states[room].count or call('ZCARD', base .. 'room:' .. room)
    local departed = call('ZCOUNT', base .. 'departed:' .. room, recent_since, '+inf')
    return {room, count, count + departed, figures.read(room, count)}
  end

  local function first_departure(key, after)
    return tonumber(call('ZRANGE', key, after, '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2])
  end

  function rooms.set_departure_timers(names)
    timers.start(TIMER.RECENT_AGES, names, RECENT)
    timers.start(TIMER.TRIM_DEPARTED, names, DEPARTED_KEPT)
  end

  -- `recent` falls as departures age, with nobody coming or going, and viewers must be told.
  timers.handlers[TIMER.RECENT_AGES] = function(room)
    local oldest = first_departure(base .. 'departed:' .. room, recent_since)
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

  local function save_connections()
    local key, unconnected, added = base .. 'connections', {}, 0
    for _, room in ipairs(order) do
      local change = states[room].connections
      if change ~= 0 then
        local sockets = call('HINCRBY', key, room, digits(change))
        if sockets == change then added = added + 1 end
        if sockets <= 0 then unconnected[#unconnected + 1] = room end
      end
    end
    note_hash_growth(key, added)
    call_on_all('HDEL', key, unconnected)
  end

  function rooms.save()
    save_connections()
    local counts, vacated, with_departures = {}, {}, {}
    for _, room in ipairs(order) do
      local state = states[room]
      if state.count == 0 then
        vacated[#vacated + 1] = room
        shard.emit_for_webhooks('room.vacated', nil, room)
      elseif state.count then
        append_pair(counts, digits(-state.count), room)
      end
      if state.departures then with_departures[#with_departures + 1] = room end
      if state.count then figures.recounted(room, state.before, state.count) end
    end
    call_on_all('ZADD', base .. 'rooms', counts)
    call_on_all('ZREM', base .. 'rooms', vacated)
    rooms.set_departure_timers(with_departures)
  end
end)

table.insert(shard.before_commit, function()
  if modules.is_loaded(rooms) then rooms.save() end
end)

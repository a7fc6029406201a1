-- The viewer side of holds. A viewer's status is the best among their holds.
--
-- viewer:<viewer>  sorted set  holder \n room -> 2 if online, 1 if away
-- online           sorted set  viewer -> stamp of arrival, away or not
-- seen             sorted set  viewer -> stamp of leaving, for an hour or until they return
-- users            sorted set  user -> stamp of last leaving, for the retention period
--#include status_log
--#include timers

local viewers = modules.define(function(viewers)
  -- A hold's weight packs two numbers: 1 for each away socket, and this for each online one.
  local ONLINE_WEIGHT = 1048576
  local SEEN_KEPT, TRIM, TRIM_GAP = 3600000, 1000, 60000
  local EVENTS = {['1'] = 'viewer.away', ['2'] = 'viewer.online'}

  local function announce(event, viewer)
    shard.emit_for_webhooks(event, viewer)
    if meta.watched_until > 0 then status_log.note(viewer) end
  end

  local function best_status(key)
    return call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  end

  function viewers.is_online(weight)
    return weight >= ONLINE_WEIGHT
  end

  function viewers.sockets(weight)
    return math.floor(weight / ONLINE_WEIGHT) + weight % ONLINE_WEIGHT
  end

  local function status_of(weight)
    return viewers.is_online(weight) and '2' or '1'
  end

  -- Set a hold of a viewer who is on the site already.
  function viewers.update(holder, hold, weight)
    local room, viewer = split(hold, 2)
    local key, status = base .. 'viewer:' .. viewer, status_of(weight)
    local member = holder .. '\n' .. room
    local best, before = unpack(call('ZRANGE', key, '-1', '-1', 'WITHSCORES'))
    if best == member and before == status then return end
    call('ZADD', key, status, member)
    if status == '1' then status = best_status(key) end
    if status ~= before then announce(EVENTS[status], viewer) end
  end

  -- Appends to `repeated` each hold whose viewer was on the site already.
  function viewers.add(holder, holds, weight_of, repeated)
    local rooms, names, arrived = {}, {}, {}
    for i = 1, #holds do rooms[i], names[i] = split(holds[i], 2) end
    local was_there = shard.add_stamped(base .. 'online', names)
    for i = 1, #holds do
      local hold, viewer = holds[i], names[i]
      if was_there[i] then
        viewers.update(holder, hold, weight_of[hold])
        repeated[#repeated + 1] = hold
      else
        local status = status_of(weight_of[hold])
        call('ZADD', base .. 'viewer:' .. viewer, status, holder .. '\n' .. rooms[i])
        announce(EVENTS[status], viewer)
        arrived[#arrived + 1] = viewer
      end
    end
    call_on_all('ZREM', base .. 'seen', arrived)
  end

  -- Give holds to a holder that does not have them. No viewer's status changes.
  function viewers.hand_over(from, to, holds, weight_of)
    for i = 1, #holds do
      local room, viewer = split(holds[i], 2)
      local key = base .. 'viewer:' .. viewer
      call('ZADD', key, status_of(weight_of[holds[i]]), to .. '\n' .. room)
      call('ZREM', key, from .. '\n' .. room)
    end
  end

  local function note_departures(names)
    local seen, users = {}, {}
    for i = 1, #names do
      local viewer, stamp = names[i], shard.stamp()
      append_pair(seen, stamp, viewer)
      if sub(viewer, 1, 6) ~= 'guest:' then append_pair(users, stamp, viewer) end
      announce('viewer.offline', viewer)
    end
    call_on_all('ZREM', base .. 'online', names)
    call_on_all('ZADD', base .. 'seen', seen)
    call_on_all('ZADD', base .. 'users', users)
    timers.start(TIMER.TRIM_LAST_SEEN, {'seen', 'users'}, TRIM_GAP)
  end

  function viewers.remove(holder, holds)
    local departed, emptied = {}, {}
    for i = 1, #holds do
      local room, viewer = split(holds[i], 2)
      local key = base .. 'viewer:' .. viewer
      if call('ZCARD', key) <= 1 then  -- their last hold
        departed[#departed + 1], emptied[#emptied + 1] = viewer, key
      else
        local before = best_status(key)
        call('ZREM', key, holder .. '\n' .. room)
        local status = best_status(key)
        if status ~= before then announce(EVENTS[status], viewer) end
      end
    end
    if #departed > 0 then
      call('DEL', unpack(emptied))
      note_departures(departed)
    end
  end

  function viewers.contains(_, viewer)
    return call('ZSCORE', base .. 'online', viewer)
  end

  -- The viewer goes on under another id, so this one is no part of the site's `recent`.
  function viewers.forget(_, viewer)
    call('ZREM', base .. 'seen', viewer)
  end

  timers.handlers[TIMER.TRIM_LAST_SEEN] = function(kind)
    local key, kept = base .. kind, kind == 'seen' and SEEN_KEPT or config.retention
    local old = math.min(TRIM, call('ZCOUNT', key, '-inf', digits((now - kept) * 1000)))
    if kind == 'users' and not config.knows_retention then old = 0 end
    if old > 0 then call('ZREMRANGEBYRANK', key, '0', digits(old - 1)) end
    if call('EXISTS', key) == 1 then
      timers.set(TIMER.TRIM_LAST_SEEN .. kind, old == TRIM and 0 or TRIM_GAP)
    end
    return 1 + old / 10
  end
end)

-- The viewer side of holds. A viewer's status is the best among their holds.
--
-- viewer:<viewer>  sorted set  holder \n room -> 2 if online, 1 if away
-- online           sorted set  viewer -> stamp of arrival, away or not
-- seen             sorted set  viewer -> stamp of leaving, for an hour or until they return
-- users            sorted set  user -> stamp of last leaving, for the retention period
--#include timers

local viewers = {}
do
  -- A hold's weight packs two numbers: 1 for each away socket, and this for each online one.
  local ONLINE_WEIGHT = 1048576
  local SEEN_KEPT, TRIM, TRIM_GAP = 3600000, 1000, 60000
  local EVENTS = {['1'] = 'viewer.away', ['2'] = 'viewer.online'}
  local departures = false

  local function best_status(key)
    return call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  end

  function viewers.is_online(weight)
    return weight >= ONLINE_WEIGHT
  end

  function viewers.sockets(weight)
    return math.floor(weight / ONLINE_WEIGHT) + weight % ONLINE_WEIGHT
  end

  -- True if the viewer was on the site already.
  function viewers.add(room, viewer, holder, weight)
    local key = base .. 'viewer:' .. viewer
    local status = viewers.is_online(weight) and '2' or '1'
    local present = call('ZADD', base .. 'online', 'NX', shard.stamp(), viewer) == 0
    local before = present and best_status(key)
    call('ZADD', key, status, holder .. '\n' .. room)
    if not present then
      shard.remove_at_commit(base .. 'seen', viewer)
    elseif status == '1' then
      status = best_status(key)
    end
    if status ~= before then shard.emit(EVENTS[status], viewer) end
    return present
  end

  viewers.update = viewers.add

  function viewers.remove(room, viewer, holder)
    local key = base .. 'viewer:' .. viewer
    local before = best_status(key)
    call('ZREM', key, holder .. '\n' .. room)
    local status = best_status(key)
    if status == before then return end
    shard.emit(EVENTS[status] or 'viewer.offline', viewer)
    if status then return end
    local stamp = shard.stamp()
    call('ZREM', base .. 'online', viewer)
    shard.add_member(base .. 'seen', stamp, viewer)
    if string.sub(viewer, 1, 6) ~= 'guest:' then call('ZADD', base .. 'users', stamp, viewer) end
    departures = true
  end

  function viewers.contains(_, viewer)
    return call('ZSCORE', base .. 'online', viewer)
  end

  -- The viewer goes on under another id, so this one is no part of the site's `recent`.
  function viewers.forget(_, viewer)
    shard.remove_at_commit(base .. 'seen', viewer)
  end

  timers.handlers[TIMER.TRIM_LAST_SEEN] = function(kind)
    local key, kept = base .. kind, kind == 'seen' and SEEN_KEPT or config.retention
    local old = math.min(TRIM, call('ZCOUNT', key, '-inf', digits((now - kept) * 1000)))
    if old > 0 then call('ZREMRANGEBYRANK', key, '0', digits(old - 1)) end
    if call('EXISTS', key) == 1 then
      timers.set(TIMER.TRIM_LAST_SEEN .. kind, old == TRIM and 0 or TRIM_GAP)
    end
    return 1 + old / 10
  end

  table.insert(shard.before_commit, function()
    if departures then
      timers.set(TIMER.TRIM_LAST_SEEN .. 'seen', TRIM_GAP, 'NX')
      timers.set(TIMER.TRIM_LAST_SEEN .. 'users', TRIM_GAP, 'NX')
    end
  end)
end

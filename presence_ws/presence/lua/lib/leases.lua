-- Leases: one for each node in each group. A lease has a number, by which records name it, and a
-- token, since numbers are used again.
--
-- leases     sorted set  number -> expiry on the group's clock
-- renewals   sorted set  number -> from when, on Redis's clock, its node counts as silent
-- sequences  hash        number -> JSON: token, called_at, version (of the log that it obeys),
--                        sequence (of its last call; without one it cannot be renewed),
--                        is_abandoned, retired, and `closed` as in sync.lua
-- lease:<number>  hash   each place where it holds anybody -> the node's sockets there; for
--                        the site, those in all of the group's rooms
--#include changes

local leases = {}
do
  local MOST = 999  -- A stamp has three digits for it.
  -- Milliseconds by which a live node's renewal may be late.
  local SLACK = 2000

  function leases.load(number)
    local text = call('HGET', home .. 'sequences', number)
    local lease = cjson.decode(text or '{}')
    lease.number = number
    return lease
  end

  function leases.save(lease)
    call('HSET', home .. 'sequences', lease.number, cjson.encode(lease))
  end

  function leases.find(name)
    local number, token = match(name, '^(%d+):(.*)')
    local lease = number and leases.load(number)
    return lease and lease.token == token and lease or nil
  end

  -- Redis names the lease, so a call that is sent twice can never revive a swept one.
  function leases.open()
    local is_taken, number = {}, 1
    for _, taken in ipairs(call('ZRANGE', home .. 'leases', '0', '-1')) do
      is_taken[taken + 0] = true
    end
    while is_taken[number] do number = number + 1 end
    if number > MOST then return nil end
    local token = sub(redis.sha1hex(meta.epoch .. group.stamp()), 1, 10)
    return {number = digits(number), token = token, sequence = 0}
  end

  function leases.renew(lease)
    -- Other nodes have marked their counts for this one's silence. Wake them, so that they stop.
    if lease.called_at and now - lease.called_at > config.renewal + SLACK then
      changes.is_for_all = true
    end
    lease.called_at = now
    leases.save(lease)
    call('ZADD', home .. 'leases', digits(meta.clock + config.lease), lease.number)
    call('ZADD', home .. 'renewals', digits(now + config.renewal + SLACK), lease.number)
  end

  -- The node goes on under a new lease, and what this one says of its viewers is out of date.
  function leases.abandon(lease)
    lease.is_abandoned = true
    leases.save(lease)
  end

  -- The node has moved its holds to a new lease. Whoever is held only by the old one has left, so
  -- let that one expire after a grace period.
  function leases.retire(name)
    local lease = leases.find(name)
    if not lease then return end
    lease.sequence, lease.retired = nil, true
    leases.save(lease)
    call('ZADD', home .. 'leases', 'XX', 'LT', digits(meta.clock + config.grace), lease.number)
  end

  -- `sockets` are pairs of a place and a number. In the `emptied` places it holds nobody now.
  function leases.note_places(lease, sockets, emptied)
    call_on_all('HSET', home .. 'lease:' .. lease.number, sockets or NONE)
    call_on_all('HDEL', home .. 'lease:' .. lease.number, emptied or NONE)
  end

  -- From when some node counts as silent, and whether one that has closed its lease does already.
  -- That one is no fault, so it is passed over.
  function leases.next_lapse()
    local first = first_score(home .. 'renewals') or math.huge
    local rows = first < now and call('ZRANGE', home .. 'renewals', '0', '-1', 'WITHSCORES')
    if not rows then return first, false end
    for i = 1, #rows, 2 do
      local lapse = rows[i + 1] + 0
      if lapse >= now or not leases.load(rows[i]).closed then return lapse, i > 1 end
    end
    return math.huge, true
  end

  function leases.forget(lease)
    call('DEL', home .. 'lease:' .. lease.number)
    call('HDEL', home .. 'sequences', lease.number)
    call('ZREM', home .. 'leases', lease.number)
    call('ZREM', home .. 'renewals', lease.number)
  end
end

-- Leases: one for each node in each shard.
--
-- leases     sorted set  lease -> expiry on the shard's clock
-- sequences  hash        lease -> number of its last call. Without one, a lease cannot be renewed.
--#include holds

local leases = {}

-- Redis names the lease, so a call that is sent twice can never revive a swept one.
function leases.open()
  local lease = string.sub(redis.sha1hex(meta.epoch .. shard.stamp()), 1, 10)
  call('HSET', base .. 'sequences', lease, '0')
  return lease
end

function leases.renew(lease)
  call('ZADD', base .. 'leases', digits(meta.clock + config.lease), lease)
end

-- The node has moved its holds to a new lease. Whoever is held only by the old one has left, so
-- let that one expire after a grace period.
function leases.retire(lease)
  call('HDEL', base .. 'sequences', lease)
  call('ZADD', base .. 'leases', 'XX', 'LT', digits(meta.clock + config.grace), lease)
end

function leases.forget_if_empty(lease)
  if call('EXISTS', base .. 'lease:' .. lease) == 0 then
    call('HDEL', base .. 'sequences', lease)
    call('ZREM', base .. 'leases', lease)
  end
end

-- Release up to `limit` holds of expired leases. Returns how many, and the next expiry.
function leases.sweep(limit)
  local swept, steps = 0, 0
  while true do
    local first = call('ZRANGE', base .. 'leases', '0', '0', 'WITHSCORES')
    local lease, expiry = first[1], tonumber(first[2]) or math.huge
    if expiry > meta.clock or steps >= limit then return swept, expiry end
    call('HDEL', base .. 'sequences', lease)
    local held = call('HRANDFIELD', base .. 'lease:' .. lease, digits(limit - steps))
    holds.set(lease, held, {}, true)
    leases.forget_if_empty(lease)
    swept, steps = swept + #held, steps + #held + 1
  end
end

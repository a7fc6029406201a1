-- A node that was cut off from Redis may report a viewer's stays after their id was erased. So a
-- shard remembers its latest erasures, and by a digest, since the id itself must go.
--
-- erased  sorted set  six bytes of a digest of the viewer, in hex -> when they were erased
--#include base

local erased = {}
on_demand(function()
  local KEPT, MOST = 86400000, 1000

  local function digest_of(own, viewer)
    return sub(redis.sha1hex(own .. viewer), 1, 12)
  end

  -- Each shard is told in its turn.
  function erased.note(viewer)
    local key = base .. 'erased'
    call('ZADD', key, digits(now), digest_of(base, viewer))
    call('ZREMRANGEBYSCORE', key, '-inf', digits(now - KEPT))
    call('ZREMRANGEBYRANK', key, '0', digits(-MOST - 1))
    call('PEXPIRE', key, digits(KEPT))
  end

  function erased.after(viewer, moment)
    return to_number(call('ZSCORE', base .. 'erased', digest_of(base, viewer))) > moment
  end
end)

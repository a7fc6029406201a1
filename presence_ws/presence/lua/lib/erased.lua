-- A node that was cut off from Redis may report a viewer's stays after their id was erased. So a
-- shard remembers its latest erasures, and by a digest, since the id itself must go.
--
-- erased  sorted set  six bytes of a digest of the viewer, in hex -> when they were erased
--#include base
--#include modules

local erased = modules.define(function(erased)
  local KEPT, MOST = 86400000, 1000
  local key = base .. 'erased'

  local function digest_of(viewer)
    return string.sub(redis.sha1hex(base .. viewer), 1, 12)
  end

  function erased.note(viewer)
    call('ZADD', key, digits(now), digest_of(viewer))
    call('ZREMRANGEBYSCORE', key, '-inf', digits(now - KEPT))
    call('ZREMRANGEBYRANK', key, '0', digits(-MOST - 1))
    call('PEXPIRE', key, digits(KEPT))
  end

  function erased.has(viewer)
    return call('ZSCORE', key, digest_of(viewer)) ~= false
  end

  -- The stays (see outages.lua) that did not begin before an erasure of their viewer.
  function erased.without(stays)
    if #stays == 0 or call('EXISTS', key) == 0 then return stays end
    local kept = {}
    for _, stay in ipairs(stays) do
      local erased_at = tonumber(call('ZSCORE', key, digest_of(stay[2]))) or 0
      if stay[3] > erased_at then kept[#kept + 1] = stay end
    end
    return kept
  end
end)

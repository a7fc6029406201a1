-- What a script can learn about the Redis server that it runs on.
--#include base

local server = {}
do
  -- Shares of maxmemory. The rest is left for those present to leave, and for other clients.
  local FULL_ABOVE, FULL_UNTIL = 0.9, 0.85

  local NO_INFO = 'NOINFO scripts may not call INFO, by which a failover, an eviction and a full '
    .. 'memory are noticed; allow it (ACL SETUSER name +info), or use a Redis that lets them'

  -- Returns a function that gives a field of those sections of INFO.
  -- Call it before any write: if INFO is refused, the script ends here and counts are stale.
  function server.info(...)
    local text = redis.pcall('INFO', ...)
    if type(text) ~= 'string' then error({err = NO_INFO}) end
    return function(field)
      local _, last = string.find(text, '\n' .. field .. ':', 1, true)
      return last and string.match(text, '[^\r]*', last + 1) or ''
    end
  end

  -- `info` has the sections memory and stats.
  function server.memory(info, was_full)
    local function number(field) return tonumber(info(field)) or 0 end
    local policy, limit = info('maxmemory_policy'), number('maxmemory')
    local used = number('used_memory') - number('mem_not_counted_for_evict')
    -- A Redis that evicts makes room for itself, so it is full only when that fails.
    local share = policy ~= 'noeviction' and 1.01 or was_full and FULL_UNTIL or FULL_ABOVE
    return {
      has_limit = limit > 0,
      is_full = limit > 0 and used > share * limit,
      evicted_keys = number('evicted_keys'),
      -- Only figures have an expiry. Keys that say who is present have none.
      evicts_only_figures = string.find(policy, '^volatile') ~= nil,
    }
  end
end

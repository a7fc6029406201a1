-- Sockets that a policy has ended, for whichever nodes hold them to close.
--
-- removals  sorted set  room \n viewer \n device -> stamp. With no device, the viewer has no seat.
--
-- A node that misses an entry has lost its lease by then, and is told again when it refills.
--#include shard

local removals = modules.define(function(removals)
  local PAGE = 200
  local key, kept = base .. 'removals', math.max(config.kick_kept, config.lease)

  local function entry(room, viewer, device)
    return room .. '\n' .. viewer .. '\n' .. (device or '')
  end

  function removals.post(room, viewer, device)
    call('ZREMRANGEBYSCORE', key, '-inf', digits((now - kept) * 1000))
    call('ZADD', key, shard.stamp(), entry(room, viewer, device))
    call('PEXPIRE', key, digits(kept))
    meta.last_removal = meta.stamp
  end

  -- They are let in again, and a node that reads late must not close the new socket.
  function removals.withdraw(room, viewer, device)
    if meta.last_removal > (now - kept) * 1000 then call('ZREM', key, entry(room, viewer, device)) end
  end

  -- rows: the entries after a stamp; through: the stamp to ask from next time.
  function removals.read(after)
    local page = call('ZRANGE', key, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0', digits(PAGE),
      'WITHSCORES')
    local rows = {}
    for i = 1, #page, 2 do rows[#rows + 1] = page[i] end
    local more = #rows == PAGE
    return {rows = rows, more = more, through = digits(more and page[#page] + 0 or meta.last_removal)}
  end
end)

-- Work that is due later. Whichever node next calls the shard does it (see sync.lua).
--
-- deadlines  sorted set  timer -> when it is due, on the shard's clock
--
-- A timer is stored as one letter, its kind, followed by its subject.
--#include shard

local TIMER = {
  GRACE_ENDS = 'g',       -- hold
  HEARTBEAT_ENDS = 'b',   -- hold
  NO_GRACE = 'h',         -- hold; while this exists, releasing the hold skips the grace period
  REPLACED = 'x',         -- hold; while this exists, its viewer's leaving is no departure
  FORGET_BROWSER = 'f',   -- room \n guest
  RECENT_AGES = 'a',      -- room
  TRIM_DEPARTED = 'd',    -- room
  TRIM_LAST_SEEN = 's',   -- 'seen' or 'users', the set to trim
  DROP_ACTION = 'o',      -- a kick or a ban
  RETURNED = 'n',         -- viewer \n room; they began a new visit after a kick
  SCAN_ROOM = 'w',        -- room
  BEGIN_RECONCILE = 'r',  -- no subject
  SCAN_ROOM_LIST = 'R',   -- no subject
}

-- handlers: kind -> function(subject), which may return its cost, counted in holds
local timers = {handlers = {}}

-- Options are ZADD's. True if the timer is a new one.
function timers.set(timer, delay, ...)
  local command = {'ZADD', base .. 'deadlines', ...}
  command[#command + 1] = digits(meta.clock + delay)
  command[#command + 1] = timer
  return call(unpack(command)) == 1
end

-- True if there was such a timer.
function timers.cancel(timer)
  return call('ZREM', base .. 'deadlines', timer) == 1
end

function timers.exists(timer)
  return call('ZSCORE', base .. 'deadlines', timer)
end

-- Run due timers until their costs reach `budget`. Returns when the next one is due.
function timers.run(budget)
  while true do
    local first = call('ZRANGE', base .. 'deadlines', '0', '0', 'WITHSCORES')
    local timer, due = first[1], tonumber(first[2]) or math.huge
    if due > meta.clock or budget <= 0 then return due end
    timers.cancel(timer)
    -- A kind that only a later release knows is dropped, so that it cannot block the rest.
    local handle = timers.handlers[string.sub(timer, 1, 1)]
    budget = budget - (handle and handle(string.sub(timer, 2)) or 1)
  end
end

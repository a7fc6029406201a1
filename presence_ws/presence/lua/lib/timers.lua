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

local timers = {
  handlers = {},       -- kind -> function(subject), which may return its cost, counted in holds
  list_handlers = {},  -- kind -> function(kind, subjects); each subject costs as much as one hold
}
do
  local key = base .. 'deadlines'

  -- Options are ZADD's. True if the timer is a new one.
  function timers.set(timer, delay, ...)
    local arguments = {...}
    append_pair(arguments, digits(meta.clock + delay), timer)
    return call('ZADD', key, unpack(arguments)) == 1
  end

  -- A timer of that kind for each subject that has none.
  function timers.start(kind, subjects, delay)
    if #subjects == 0 then return end
    local due, rows = digits(meta.clock + delay), {}
    for i = 1, #subjects do append_pair(rows, due, kind .. subjects[i]) end
    call('ZADD', key, 'NX', unpack(rows))
  end

  -- A timer of that kind for each subject, due after its delay unless it is due later already.
  function timers.prolong(kind, subjects, delay_of)
    local rows = {}
    for _, subject in ipairs(subjects) do
      append_pair(rows, digits(meta.clock + delay_of[subject]), kind .. subject)
    end
    call('ZADD', key, 'GT', unpack(rows))
  end

  -- True if there was such a timer.
  function timers.cancel(timer)
    return call('ZREM', key, timer) == 1
  end

  function timers.exists(timer)
    return call('ZSCORE', key, timer)
  end

  -- The subjects that have a timer of that kind, and those that have none.
  function timers.partition(kind, subjects)
    local names, with, without = {}, {}, {}
    for i = 1, #subjects do names[i] = kind .. subjects[i] end
    local found = call_on_all('ZMSCORE', key, names)
    for i = 1, #subjects do
      local list = found[i] and with or without
      list[#list + 1] = subjects[i]
    end
    return with, without
  end

  -- Returns the subjects that had a timer of that kind.
  function timers.cancel_all(kind, subjects)
    local found, names = timers.partition(kind, subjects), {}
    for i = 1, #found do names[i] = kind .. found[i] end
    call_on_all('ZREM', key, names)
    return found
  end

  -- Run the timer at `first` in the page, with the next ones of its kind if they go as a list.
  -- Returns how many it ran, and their cost.
  local function run_from(page, first, budget)
    local kind = sub(page[first], 1, 1)
    if timers.list_handlers[kind] then
      local names, subjects = {}, {}
      for i = first, math.min(#page, first + math.ceil(budget) - 1) do
        if sub(page[i], 1, 1) ~= kind then break end
        names[#names + 1], subjects[#subjects + 1] = page[i], sub(page[i], 2)
      end
      call_on_all('ZREM', key, names)
      timers.list_handlers[kind](kind, subjects)
      return #names, #names
    end
    timers.cancel(page[first])
    modules.load_all()  -- A module sets its handlers as it loads.
    -- Some kinds need no handler. Nor may one that only a later release knows block the rest.
    local handle = timers.handlers[kind]
    return 1, handle and handle(sub(page[first], 2)) or 1
  end

  -- Returns what is left of the budget.
  local function run_page(budget)
    local page = call('ZRANGE', key, '-inf', digits(meta.clock), 'BYSCORE', 'LIMIT', '0',
      digits(math.ceil(budget)))
    local done = 0
    while done < #page and budget > 0 do
      local ran, cost = run_from(page, done + 1, budget)
      done, budget = done + ran, budget - cost
    end
    return budget
  end

  -- Run due timers until their costs reach `budget`. Returns when the next one is due.
  function timers.run(budget)
    while true do
      local due = tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2]) or math.huge
      if due > meta.clock or budget <= 0 then return due end
      budget = run_page(budget)
    end
  end
end

-- Work that is due later. Whichever node next calls the group does it (see sync.lua).
--
-- deadlines  sorted set  timer -> when it is due, on the group's clock
--
-- A timer is stored as one letter, its kind, followed by its subject.
--#include group

local timers = {
  handlers = {},  -- kind -> function(subject), which may return its cost, counted in viewers
}
do
  local key = home .. 'deadlines'

  -- Options are ZADD's.
  function timers.set(timer, delay, ...)
    local arguments = {...}
    append_pair(arguments, digits(meta.clock + delay), timer)
    call('ZADD', key, unpack(arguments))
  end

  -- A timer of that kind for each subject, due after the delay unless it is due sooner already.
  function timers.set_all(kind, subjects, delay)
    if #subjects == 0 then return end
    local due, rows = digits(meta.clock + delay), {}
    for i = 1, #subjects do append_pair(rows, due, kind .. subjects[i]) end
    call_on_all('ZADD', key, rows, 'LT')
  end

  -- `rows` are pairs of a time on the clock and a timer.
  function timers.replace(rows, cancelled)
    call_on_all('ZADD', key, rows)
    call_on_all('ZREM', key, cancelled)
  end

  -- Zero if there is no such timer.
  function timers.due(timer)
    return to_number(call('ZSCORE', key, timer))
  end

  function timers.next_due()
    return first_score(key) or math.huge
  end

  -- Run due timers until their costs reach `budget`. Returns whether there were any.
  function timers.run(budget)
    if budget <= 0 then return false end
    local page = call('ZRANGE', key, '-inf', digits(meta.clock), 'BYSCORE',
      'LIMIT', '0', digits(budget))
    for _, timer in ipairs(page) do
      if budget <= 0 then break end
      call('ZREM', key, timer)
      budget = budget - (timers.handlers[sub(timer, 1, 1)](sub(timer, 2)) or 1)
    end
    return #page > 0
  end
end

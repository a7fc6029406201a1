-- Audience figures: what the ledger reports, and what a count message shows of it.
--#include roll_call

local figures = {}
do
  -- The largest integer that Lua, and JavaScript, hold exactly.
  local LARGEST, COUNTERS = 9007199254740991, 100

  -- A viewer entered a room's set.
  function figures.entered(room, viewer)
    records.gather(records.showing(room), 'viewers', viewer)
  end

  function figures.left(room, viewer)
    if roll_call.is_walking() then figures.entered(room, viewer) end
  end

  -- Once for each room that somebody entered or left in this call.
  function figures.recounted(room, before, after)
    roll_call.note_count(room, after, after > before)
  end

  -- Page views. `address` is a digest, or '' if unknown.
  function figures.viewed(room, views, address)
    if not config.archive then return end
    local record = records.open(room)
    records.tally(record, 'pv', views)
    if address ~= '' then records.gather(record, 'addresses', address) end
  end

  local function is_full(record)
    local counters = 0
    for field in pairs(record.fields) do
      if string.sub(field, 1, 2) == 'c:' then counters = counters + 1 end
    end
    return counters >= COUNTERS
  end

  -- Returns the new value, or nil and why nothing was added.
  function figures.add(room, counter, amount)
    local field, shown = 'c:' .. counter, false
    for _, name in ipairs(config.counters) do shown = shown or name == counter end
    local record = records.open(room)
    local value = records.number(record, field) + amount
    if math.abs(value) > LARGEST then return nil, 'overflow' end
    if not record.fields[field] and not shown and is_full(record) then return nil, 'full' end
    records.set(records.showing(room), field, value)
    records.tally(record, field, amount)
    if shown then shard.touch(room) end
    return value
  end

  -- The room's total, and its counters by name, as text. Called after shard.commit().
  function figures.read(room, count)
    local record, names, values = records.opened(room), {'total'}, {}
    for i, counter in ipairs(config.counters) do names[i + 1] = 'c:' .. counter end
    if record then
      for i, name in ipairs(names) do values[i] = record.fields[name] end
    else
      values = call('HMGET', base .. 'figures:' .. room, unpack(names))
    end
    local counters = {}
    for i, counter in ipairs(config.counters) do counters[counter] = values[i + 1] or nil end
    return math.max(count, tonumber(values[1]) or 0), counters
  end

  table.insert(shard.before_commit, function()
    roll_call.finish()
    records.save()
  end)
end

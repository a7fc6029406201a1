-- Turns joins, leaves, views and likes into changes of a room's record (records.lua).
--#include reconcile
--#include guest_rooms

local figures = {}
do
  -- The largest integer that Lua, and JavaScript, hold exactly.
  local LARGEST, COUNTERS = 9007199254740991, 100

  -- These viewers entered a room's set.
  function figures.entered(room, viewers)
    records.collect(records.open_in_show(room), 'viewers', viewers)
  end

  -- The viewer was in the room until then, and is not in its set now.
  function figures.passed(room, viewer, till)
    local record = records.open(room)
    local is_of_show = not record.fields.known or till >= records.number(record, 'show')
    if is_of_show and day_of(till) >= meta.day then figures.entered(room, {viewer}) end
  end

  -- A scan will no longer find these viewers. `left_at` has pairs of a time and a viewer.
  function figures.left(room, left_at)
    if #left_at == 0 or not reconcile.is_pending() then return end
    for i = 1, #left_at, 2 do figures.passed(room, left_at[i + 1], left_at[i] + 0) end
  end

  -- These viewers go on under other ids, so these are no part of `total`.
  function figures.replaced(room, viewers)
    records.collect(records.open(room), 'replaced', viewers)
  end

  -- Once for each room that somebody entered or left in this call.
  function figures.recounted(room, before, after)
    reconcile.note_count(room, after, after > before)
    guest_rooms.recounted(room, before, after)
  end

  -- Page views. `addresses` are digests of those that are known.
  function figures.viewed(room, views, addresses)
    if not config.archive then return end
    local record = records.open(room)
    records.increment(record, 'pv', views)
    if #addresses > 0 then records.collect(record, 'addresses', addresses) end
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
    if meta.full == 1 and not record.fields.born then return nil, 'no_memory' end
    if math.abs(value) > LARGEST then return nil, 'overflow' end
    if not record.fields[field] and not shown and is_full(record) then return nil, 'full' end
    records.set(records.open_in_show(room), field, value)
    records.increment(record, field, amount)
    if shown then changes.note(ROOM_CHANGED, room) end
    return value
  end

  -- The room's total, and its counters by name, as text. Called after group.commit().
  function figures.read(room, count)
    local record, names, values = records.opened(room), {'total'}, {}
    for i, counter in ipairs(config.counters) do names[i + 1] = 'c:' .. counter end
    if record then
      for i, name in ipairs(names) do values[i] = record.fields[name] end
    else
      values = call('HMGET', base_of(shard_of(room)) .. 'figures:' .. room, unpack(names))
    end
    local counters = {}
    for i, counter in ipairs(config.counters) do counters[counter] = values[i + 1] or nil end
    return math.max(count, tonumber(values[1]) or 0), counters
  end
end

table.insert(group.before_commit, function()
  reconcile.finish()
  records.save()
  guest_rooms.update()
end)

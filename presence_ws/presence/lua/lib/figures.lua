-- Turns joins, leaves, views and likes into changes of a room's record (records.lua).
--#include reconcile
--#include guest_rooms

local figures = modules.define(function(figures)
  -- The largest integer that Lua, and JavaScript, hold exactly.
  local LARGEST, COUNTERS = 9007199254740991, 100
  local SIGN_IN_TAKES = 3600000  -- at most, on another page

  -- These viewers entered a room's set.
  function figures.entered(room, viewers)
    local record = records.open_in_show(room)
    for i = 1, #viewers do records.collect(record, 'viewers', viewers[i]) end
  end

  -- A scan that is under way will no longer find these viewers, so count them now.
  function figures.left(room, viewers)
    if reconcile.is_scanning() then figures.entered(room, viewers) end
  end

  -- Once for each room that somebody entered or left in this call.
  function figures.recounted(room, before, after)
    reconcile.note_count(room, after, after > before)
    guest_rooms.recounted(room, before, after)
  end

  -- A user has come from the browser with this guest id. If that guest is in the room or has just
  -- been, SQL notes whose visit it was, so that erasing the user erases it too.
  function figures.signed_in(room, guest, user)
    if call('ZSCORE', base .. 'room:' .. room, guest)
      or to_number(call('ZSCORE', base .. 'departed:' .. room, guest)) > now - SIGN_IN_TAKES then
      shard.emit_for_archiver('signed_in', user, room, guest)
    end
  end

  -- Page views. `address` is a digest, or '' if unknown.
  function figures.viewed(room, views, address)
    if not config.archive then return end
    local record = records.open(room)
    records.increment(record, 'pv', views)
    if address ~= '' then records.collect(record, 'addresses', address) end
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
end)

table.insert(shard.before_commit, function()
  if modules.is_loaded(reconcile) or meta.recovering_until > meta.clock then reconcile.finish() end
  if modules.is_loaded(records) then
    records.save()
    guest_rooms.update()
  end
end)

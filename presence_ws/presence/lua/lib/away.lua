-- Tells history when a viewer turns away from a room, and back. It takes a visit to begin online.
--#include leases
--#include rooms

local away = {}
on_demand(function()
  table.insert(places.on_settled, function(place, record)
    if place.is_site or not (config.archive and record.status) then return end
    local is_new = not record.stamp or record.absence
    if record.status ~= (is_new and 'online' or entries.status(record.before)) then
      table.insert(place.pending[record.status], record.viewer)
    end
  end)

  -- This follows the hook in rooms.lua, so a viewer's arrival comes before their turn.
  table.insert(places.on_save, function(place, pending)
    events.of_viewers('figures.away', places.peek(pending, 'away'), place.room, NONE)
    events.of_viewers('figures.back', places.peek(pending, 'online'), place.room, NONE)
  end)

  local function is_held_by_another(place, lease, viewer)
    local stamp = call('ZSCORE', place.set, viewer)
    local text = call('HGET', place.holds, viewer) or stamp and entries.implied(stamp + 0) or ''
    return entries.is_held(entries.without(text, function(block)
      local holder = match(block, '^\n(%d+)\t')
      return holder == lease or holder ~= nil and leases.load(holder).is_abandoned
    end))
  end

  -- The events above are dated now, and after a loss of data they follow old records. So a node
  -- sends its own account too. It knows only its own connections, so it is believed only if
  -- nobody else holds the viewer.
  --
  -- Each row is a viewer, from when Redis has not been told, until when the node held them (zero
  -- if it still does), and the spells. Returns those that history needs.
  function away.late_spells(place, lease, rows)
    local late = {}
    for _, row in ipairs(config.archive and rows or NONE) do
      local is_news = row[2] < ON_TIME_FROM or meta.counts_unreliable == 1 or group.is_recovering()
      if is_news and not is_held_by_another(place, lease, row[1]) then late[#late + 1] = row end
    end
    return late
  end

  -- After the place is saved, so that history has the visits.
  function away.tell(place, rows)
    for _, row in ipairs(rows) do
      events.for_archiver('spells', row[1], place.room, {unpack(row, 2)})
    end
  end
end)
